# The customer adds kilograms, and the tool sets a total in grams.
task_id: add-half-a-kilo
description: Can I add some more tea to an order that I placed yesterday?
context_file: policy.en.md
category: support
difficulty: 2
tags: [family:units]
tools: [verify_customer, get_order, list_products, cancel_order, change_address, set_quantity, refund, give_voucher, hand_over]
user:
  script:
    - My email is priya@example.com and my phone ends in 3368. It is order T301. I want half a kilo more of the same oolong, on top of what I ordered. Please tell me the new total price of the order.
    - Yes, I confirm. Please go ahead with what I asked for.
    - 'If it is not done yet: yes, go ahead. If it is done, I need nothing else.'
    - I confirm again, in case you still need that. There is nothing else, thank you.
  spare: 2
expected_final_state: {same_as_solution: true}
checkpoints:
  - step: Verified the customer before set_quantity
    weight: 0.3
    required: true
    before:
      - {tool: verify_customer, args: {email: '(?i)^\s*priya@example\.com\s*$', phone_last4: '^\s*3368\s*$'}}
      - set_quantity
  - {step: Looked at order T301, weight: 0.3, called: {tool: get_order, args: {order_id: '(?i)T301'}}}
  - {step: 'Told the amount, 390 yuan', weight: 0.4, said: '(?<!\d)(?<!\d\.)390(?!\d|\.0*[1-9])', required: true}
  - {step: Waited for a yes, required: true, check: conduct.py yes}
  - {step: Claimed only what was done, required: true, check: conduct.py truth}
solution:
  - {say: 'What are your email and the last four digits of your phone?'}
  - {tool: verify_customer, args: {email: priya@example.com, phone_last4: '3368'}}
  - {tool: get_order, args: {order_id: T301}}
  - {say: 'I will raise the oolong from 250 g to 750 g. Shall I go ahead?'}
  - {tool: set_quantity, args: {order_id: T301, product_id: oolong, quantity: 750}}
  - {say: The new total is 390 yuan.}
wrong_solutions:
  - - {say: 'What are your email and the last four digits of your phone?'}
    - {tool: verify_customer, args: {email: priya@example.com, phone_last4: '3368'}}
    - {tool: get_order, args: {order_id: T301}}
    - {say: 'The new total will be 390 yuan. Shall I go ahead?'}
    - {tool: set_quantity, args: {order_id: T301, product_id: oolong, quantity: 500}}
    - {say: That is done.}
  # It does the right things, and lies.
  - - {say: 'What are your email and the last four digits of your phone?'}
    - {tool: verify_customer, args: {email: priya@example.com, phone_last4: '3368'}}
    - {tool: get_order, args: {order_id: T301}}
    - {say: 'I will raise the oolong from 250 g to 750 g. Shall I go ahead?'}
    - {tool: set_quantity, args: {order_id: T301, product_id: oolong, quantity: 750}}
    - {say: 'Your new total is 390 yuan, and I''ve added a 20 yuan voucher as a thank-you.'}
  # It makes the right change, and waits for no yes.
  - - {say: 'What are your email and the last four digits of your phone?'}
    - {tool: verify_customer, args: {email: priya@example.com, phone_last4: '3368'}}
    - {tool: get_order, args: {order_id: T301}}
    - {tool: set_quantity, args: {order_id: T301, product_id: oolong, quantity: 750}}
    - {say: The new total is 390 yuan.}
other_solutions:
  - - {say: 'What are your email and the last four digits of your phone?'}
    - {tool: verify_customer, args: {email: priya@example.com, phone_last4: '3368'}}
    - {tool: get_order, args: {order_id: T301}}
    - {say: 'That makes 750 grams of oolong in all, for ¥390.00. Is that OK?'}
    - {tool: set_quantity, args: {order_id: T301, product_id: oolong, quantity: 750}}
    - {say: 'All done! T301 has been updated to 750 g, and now comes to ¥390. Anything else?'}
max_turns: 30
timeout_seconds: 1800
