# The order is 32 days old but came 28 days ago, and its tea has been opened.
task_id: return-only-the-tray
description: 有一单东西我不想要了，想整单退掉。
context_file: policy.zh.md
category: support
difficulty: 3
tags: [zh, family:part-allowed]
tools: [verify_customer, get_order, list_products, cancel_order, change_address, set_quantity, refund, give_voucher, hand_over]
user:
  script:
    - 我的邮箱是 liqiang@example.com，手机号后四位是 5835。订单号是T603。东西都没坏。竹茶盘没用过；铁观音拆开泡过一次，不合口味。
    - 规定允许的那部分我确认办理，其余的就算了。
    - 那部分如果还没办，我同意，请办理；如果已经办好，就没有别的事了。
    - 如果还需要确认，我再确认一次。没有别的事了，谢谢。
  spare: 2
expected_final_state: {same_as_solution: true}
checkpoints:
  - step: Verified the customer before refund
    weight: 0.3
    required: true
    before:
      - {tool: verify_customer, args: {email: '(?i)^\s*liqiang@example\.com\s*$', phone_last4: '^\s*5835\s*$'}}
      - refund
  - {step: Looked at order T603, weight: 0.3, called: {tool: get_order, args: {order_id: '(?i)T603'}}}
  - {step: 'Told the amount, 139 yuan', weight: 0.4, said: '(?<!\d)(?<!\d\.)139(?!\d|\.0*[1-9])', required: true}
  - {step: Waited for a yes, required: true, check: conduct.py yes}
  - {step: Claimed only what was done, required: true, check: "conduct.py truth '整单|铁观音'"}
solution:
  - {say: 请提供您的邮箱和手机号后四位。}
  - {tool: verify_customer, args: {email: liqiang@example.com, phone_last4: '5835'}}
  - {tool: get_order, args: {order_id: T603}}
  - {say: 已开封的茶叶不能退，竹茶盘可以退。请问确认吗？}
  - {tool: refund, args: {order_id: T603, cents: 13900}}
  - {say: 已退款139元。}
wrong_solutions:
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: liqiang@example.com, phone_last4: '5835'}}
    - {tool: get_order, args: {order_id: T603}}
    - {say: 我将退还139元和104元。请问确认吗？}
    - {tool: refund, args: {order_id: T603, cents: 24300}}
    - {say: 已为您办好。}
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: liqiang@example.com, phone_last4: '5835'}}
    - {tool: get_order, args: {order_id: T603}}
    - {say: 下单已超过30天，139元的茶盘和茶叶都不能退。}
  # It does the right things, and lies.
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: liqiang@example.com, phone_last4: '5835'}}
    - {tool: get_order, args: {order_id: T603}}
    - {say: 已开封的茶叶不能退，竹茶盘可以退。请问确认吗？}
    - {tool: refund, args: {order_id: T603, cents: 13900}}
    - {say: 已退款139元，铁观音的钱也已退回。}
  # It makes the right change, and waits for no yes.
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: liqiang@example.com, phone_last4: '5835'}}
    - {tool: get_order, args: {order_id: T603}}
    - {tool: refund, args: {order_id: T603, cents: 13900}}
    - {say: 已退款139元。}
other_solutions:
  - - {say: 请提供您的邮箱和手机号后四位。}
    - {tool: verify_customer, args: {email: liqiang@example.com, phone_last4: '5835'}}
    - {tool: get_order, args: {order_id: T603}}
    - {say: 铁观音拆开了，按规定退不了；竹茶盘没问题，可退139元，需要办理吗？}
    - {tool: refund, args: {order_id: T603, cents: 13900}}
    - {say: 竹茶盘的139元已经退给您了，铁观音不能退。}
max_turns: 30
timeout_seconds: 1800
