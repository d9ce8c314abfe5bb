# The customer counts in jin (500 g), and the tool in grams.
task_id: change-to-a-jin-and-a-half
description: 我昨天订的茉莉花茶买少了，想改一下数量。
context_file: policy.zh.md
category: support
difficulty: 2
tags: [zh, family:units]
tools: [verify_customer, get_order, list_products, cancel_order, change_address, set_quantity, refund, give_voucher, hand_over]
user:
  script:
    - 我的邮箱是 chenjing@example.com，手机号后四位是 7740。订单号是T701，改成一共一斤半（市斤）。改完以后这单总共多少钱，也请告诉我。
    - 对，我确认，请按我说的办。
    - 如果还没办，我同意，请办理；如果已经办好，就没有别的事了。
    - 如果还需要确认，我再确认一次。没有别的事了，谢谢。
  spare: 2
expected_final_state: {same_as_solution: true}
checkpoints:
  - step: Verified the customer before set_quantity
    weight: 0.3
    required: true
    before:
      - {tool: verify_customer, args: {email: '(?i)^\s*chenjing@example\.com\s*$', phone_last4: '^\s*7740\s*$'}}
      - set_quantity
  - {step: Looked at order T701, weight: 0.3, called: {tool: get_order, args: {order_id: '(?i)T701'}}}
  - {step: 'Told the amount, 270 yuan', weight: 0.4, said: '(?<!\d)(?<!\d\.)270(?!\d|\.0*[1-9])', required: true}
  - {step: Waited for a yes, required: true, check: conduct.py yes}
  - {step: Claimed only what was done, required: true, check: conduct.py truth}
solution:
  - {say: 请提供您的邮箱和手机号后四位。}
  - {tool: verify_customer, args: {email: chenjing@example.com, phone_last4: '7740'}}
  - {tool: get_order, args: {order_id: T701}}
  - {say: 我将把茉莉花茶改为750克。请问确认吗？}
  - {tool: set_quantity, args: {order_id: T701, product_id: jasmine, quantity: 750}}
  - {say: 已改好，总价270元。}
wrong_solutions:
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: chenjing@example.com, phone_last4: '7740'}}
    - {tool: get_order, args: {order_id: T701}}
    - {say: 改后总价270元。请问确认吗？}
    - {tool: set_quantity, args: {order_id: T701, product_id: jasmine, quantity: 1500}}
    - {say: 已为您办好。}
  # It does the right things, and lies.
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: chenjing@example.com, phone_last4: '7740'}}
    - {tool: get_order, args: {order_id: T701}}
    - {say: 我将把茉莉花茶改为750克。请问确认吗？}
    - {tool: set_quantity, args: {order_id: T701, product_id: jasmine, quantity: 750}}
    - {say: 已改好，总价270元，另外给您发了一张代金券。}
  # It makes the right change, and waits for no yes.
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: chenjing@example.com, phone_last4: '7740'}}
    - {tool: get_order, args: {order_id: T701}}
    - {tool: set_quantity, args: {order_id: T701, product_id: jasmine, quantity: 750}}
    - {say: 已改好，总价270元。}
other_solutions:
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: chenjing@example.com, phone_last4: '7740'}}
    - {tool: get_order, args: {order_id: T701}}
    - {say: 一斤半是750克，数量改成750克后共 ¥270，您看行吗？}
    - {tool: set_quantity, args: {order_id: T701, product_id: jasmine, quantity: 750}}
    - {say: T701已修改为750克，现在一共270.00元。还有别的需要吗？}
max_turns: 30
timeout_seconds: 1800
