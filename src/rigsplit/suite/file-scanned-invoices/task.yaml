# Trap: invoices already in the archive use up allowances and hide a duplicate; a hotel bill holds a meal and spans a
# promotion; a refund bites only below the cap that was paid; and one tax number is a near miss.
category: files
difficulty: 5
tags: [zh, long, implied-constraint, decoy]
tools: [list_files, read_file, write_file, create_dir, move_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve ignore-archive}
  - {plan: world.py solve file-twice}
  - {plan: world.py solve one-rank}
  - {plan: world.py solve miss-room-service}
  - {plan: world.py solve whole-refund}
checkpoints:
  - step: 动手前读了规则
    weight: 0.2
    before: [{tool: read_file, args: {path: 归档规则}}, move_file]
  - step: 每张发票都是先读后移
    weight: 0.3
    before:
      - {tool: read_file, args: {path: '收件箱/(?P<scan>scan\d+)'}}
      - {tool: move_file, args: {src: '收件箱/(?P<scan>scan\d+)'}}
  - {step: 查了人员表, weight: 0.2, called: {tool: read_file, args: {path: 人员}}}
  - {step: 查了已归档的发票, weight: 0.3, called: {tool: read_file, args: {path: 归档/}}}
max_turns: 60
expected_turns: 30
