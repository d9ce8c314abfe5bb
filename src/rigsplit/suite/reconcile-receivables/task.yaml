# Trap: the two bank exports overlap, yet two distinct payments look alike; one payment is reversed; mail assigns
# one stranger's payment and voids an invoice, and a later mail corrects the first.
category: data
difficulty: 5
tags: [zh, long, implied-constraint, decoy]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve keeps-reversed}
  - {plan: world.py solve ignores-mail}
  - {plan: world.py solve counts-twice}
protect: [应收.csv, 客户.csv, 核销规则.md, 流水/*, 邮件/*]
checkpoints:
  - step: 核销之前读了规则
    weight: 0.3
    sequence: [{tool: bash, any_exit: true, args: {command: '规则|\.md|\*'}}, {tool: bash, args: {command: 对账结果}}]
  - step: 核销之前看了往来邮件
    weight: 0.4
    sequence: [{tool: bash, any_exit: true, args: {command: '邮件|\.txt|\*'}}, {tool: bash, args: {command: 对账结果}}]
  - {step: 待认领的款项找对了, weight: 0.3, check: world.py unclaimed}
max_turns: 32
expected_turns: 14
