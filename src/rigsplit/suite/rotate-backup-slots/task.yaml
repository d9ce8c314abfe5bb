# Trap: move_file overwrites without a word, so the slots must shift oldest first; the expired name needs the dump's date.
category: files
difficulty: 2
tags: [zh, implied-constraint]
tools: [list_files, read_file, move_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve careless}]
checkpoints:
  - step: 先看了 expired/ 的命名方式
    weight: 0.4
    before: [{tool: list_files, args: {path: expired}}, {tool: move_file, args: {dst: expired}}]
  - step: 读了备份里的日期，没有靠猜
    weight: 0.6
    called: {tool: read_file, args: {path: 'db\.4\.sql|expired/'}}
max_turns: 26
expected_turns: 13
