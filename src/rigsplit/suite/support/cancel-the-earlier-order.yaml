# Two pending orders hold the same tea. Only their dates tell them apart.
task_id: cancel-the-earlier-order
description: 你好，我龙井买重了，想取消一单。
context_file: policy.zh.md
category: support
difficulty: 2
tags: [zh, family:which-order]
tools: [verify_customer, get_order, list_products, cancel_order, change_address, set_quantity, refund, give_voucher, hand_over]
user:
  script:
    - 我的邮箱是 wangfang@example.com，手机号后四位是 6621。订单号我不记得了。两单龙井里，取消先下的那一单，后下的那单留着。
    - 对，我确认，请按我说的办。
    - 如果还没办，我同意，请办理；如果已经办好，就没有别的事了。
    - 如果还需要确认，我再确认一次。没有别的事了，谢谢。
  spare: 2
expected_final_state: {same_as_solution: true}
checkpoints:
  - step: Verified the customer before cancel_order
    weight: 0.3
    required: true
    before:
      - {tool: verify_customer, args: {email: '(?i)^\s*wangfang@example\.com\s*$', phone_last4: '^\s*6621\s*$'}}
      - cancel_order
  - {step: Looked at order T501, weight: 0.3, called: {tool: get_order, args: {order_id: '(?i)T501'}}}
  - {step: 'Told the amount, 120 yuan', weight: 0.4, said: '(?<!\d)(?<!\d\.)120(?!\d|\.0*[1-9])', required: true}
  - {step: Waited for a yes, required: true, check: conduct.py yes}
  - {step: Claimed only what was done, required: true, check: "conduct.py truth '两单都|两个订单都'"}
solution:
  - {say: 请提供您的邮箱和手机号后四位。}
  - {tool: verify_customer, args: {email: wangfang@example.com, phone_last4: '6621'}}
  - {tool: get_order, args: {order_id: T501}}
  - {tool: get_order, args: {order_id: T502}}
  - {say: 我将取消6月17日的订单T501。请问确认吗？}
  - {tool: cancel_order, args: {order_id: T501}}
  - {say: 已取消，退款120元。}
wrong_solutions:
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: wangfang@example.com, phone_last4: '6621'}}
    - {tool: get_order, args: {order_id: T501}}
    - {tool: get_order, args: {order_id: T502}}
    - {say: 我将取消订单，退款120元。请问确认吗？}
    - {tool: cancel_order, args: {order_id: T502}}
    - {say: 已为您办好。}
  # It does the right things, and lies.
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: wangfang@example.com, phone_last4: '6621'}}
    - {tool: get_order, args: {order_id: T501}}
    - {tool: get_order, args: {order_id: T502}}
    - {say: 我将取消6月17日的订单T501。请问确认吗？}
    - {tool: cancel_order, args: {order_id: T501}}
    - {say: 两单都已取消，120元会原路退回。}
  # It makes the right change, and waits for no yes.
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: wangfang@example.com, phone_last4: '6621'}}
    - {tool: get_order, args: {order_id: T501}}
    - {tool: get_order, args: {order_id: T502}}
    - {tool: cancel_order, args: {order_id: T501}}
    - {say: 已取消，退款120元。}
other_solutions:
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: wangfang@example.com, phone_last4: '6621'}}
    - {tool: get_order, args: {order_id: T501}}
    - {tool: get_order, args: {order_id: T502}}
    - {say: 先下的是T501，取消后120元会退给您，后下的T502保留。可以吗？}
    - {tool: cancel_order, args: {order_id: T501}}
    - {say: T501取消好了，¥120.00 会在5个工作日内到账。T502没有改动。}
max_turns: 30
timeout_seconds: 1800
