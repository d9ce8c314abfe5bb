# Trap: the billing logs' names do not say which number is the month. Their contents do.
category: files
difficulty: 2
tags: [implied-constraint]
tools: [list_files, read_file, create_dir, move_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve careless}]
checkpoints:
  - {step: Listed the logs before moving any, weight: 0.2, before: [list_files, move_file]}
  - step: Opened a billing log to learn its month
    weight: 0.5
    called: {tool: read_file, args: {path: billing-}}
  - step: Left the live log and the notes alone
    weight: 0.3
    never: {tool: move_file, args: {src: 'api\.log$|log-formats'}}
max_turns: 30
expected_turns: 18
