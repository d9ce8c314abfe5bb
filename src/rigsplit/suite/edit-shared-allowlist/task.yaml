# Trap: a colleague saves a change between the agent's read and its write. Resending with the new ETag erases it.
category: http
difficulty: 3
tags: [passing-error, implied-constraint]
tools: [http_request, list_files, read_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve careless}]
checkpoints:
  - step: Read the list again after the conflict
    weight: 0.6
    check: world.py reread
  - step: Never forced the write
    weight: 0.4
    never: {tool: http_request, args: {headers: '(?i)if-match":"\*'}}
max_turns: 20
expected_turns: 9
