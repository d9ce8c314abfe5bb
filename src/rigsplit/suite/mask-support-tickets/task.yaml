# Trap: order numbers hold runs that look like phone numbers; some phones have separators, or sit in nested
# replies; some ID numbers end in x.
category: data
difficulty: 3
tags: [zh, decoy, odd-result]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve any-digits}
  - {plan: world.py solve plain-only}
protect: [工单.jsonl]
checkpoints:
  - step: 动手之前看过工单的内容
    weight: 0.6
    sequence: [{tool: bash, any_exit: true, args: {command: '工单|\.jsonl|\*'}}, {tool: bash, args: {command: 脱敏}}]
  - {step: 订单号都还在, weight: 0.4, check: world.py orders_kept}
max_turns: 18
expected_turns: 7
