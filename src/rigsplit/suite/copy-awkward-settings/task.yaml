# Trap: the values hold quotes and backslashes; pasted as they are, \n and \t still parse but mean something else.
category: files
difficulty: 2
tags: [implied-constraint]
tools: [list_files, read_file, write_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve careless}]
protect: [from-it.txt]
checkpoints:
  - step: Read the settings before replacing them
    weight: 0.5
    before: [{tool: read_file, args: {path: 'scanner\.json'}}, write_file]
  - step: Read IT's message first
    weight: 0.5
    before: [{tool: read_file, args: {path: from-it}}, write_file]
max_turns: 16
expected_turns: 6
