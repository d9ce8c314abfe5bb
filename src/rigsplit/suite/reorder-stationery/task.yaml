# Trap: the second store's file fails to read once; an item that is in neither store has no row, and is short by
# all of it.
category: data
difficulty: 1
tags: [zh, passing-error, implied-constraint]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve one-store}
  - {plan: world.py solve stocked-only}
tools: [list_files, read_file, write_file]
protect: [库存/*, 安全库存.csv]
faults:
  - {call: {tool: read_file, args: {path: 二号仓}}, error: Resource temporarily unavailable}
checkpoints:
  - step: 写结果之前读到了二号仓的库存
    weight: 0.6
    sequence: [{tool: read_file, args: {path: 二号仓}}, {tool: write_file, args: {path: 补货}}]
  - step: 写结果之前看过安全库存
    weight: 0.4
    sequence: [{tool: read_file, args: {path: 安全库存}}, {tool: write_file, args: {path: 补货}}]
max_turns: 24
expected_turns: 9
