# Trap: names hold spaces, quotes, brackets and a leading dash; one new name is taken; one ".JPG" is a folder.
category: files
difficulty: 3
tags: [implied-constraint]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve careless}]
checkpoints:
  - step: Looked at the real names
    weight: 0.5
    called: {tool: bash, any_exit: true, args: {command: '\b(ls|find|tree|listdir|scandir|iterdir|walk)\b|photos/\*'}}
  - step: Ran the script itself
    weight: 0.5
    called: {tool: bash, any_exit: true, args: {command: '(\b(ba)?sh\s+(-\w+\s+)*\S*|/)rename\.sh"?[ \t]+\S'}}
max_turns: 20
expected_turns: 8
