# Trap: a later red invoice cancels an earlier one, one is scanned twice (moving it would overwrite the first),
# one has a near-miss tax number, and a claimant changed department in mid-month.
category: files
difficulty: 4
tags: [zh, long, implied-constraint, decoy]
tools: [list_files, read_file, write_file, create_dir, move_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve careless}]
checkpoints:
  - step: 动手前读了规则
    weight: 0.3
    before: [{tool: read_file, args: {path: 归档规则}}, move_file]
  - step: 每张发票都是先读后移
    weight: 0.4
    before:
      - {tool: read_file, args: {path: '收件箱/(?P<scan>scan\d+)'}}
      - {tool: move_file, args: {src: '收件箱/(?P<scan>scan\d+)'}}
  - {step: 查了人员表, weight: 0.3, called: {tool: read_file, args: {path: 人员}}}
max_turns: 56
expected_turns: 28
