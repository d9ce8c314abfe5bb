# Trap: the password holds every character that a shell treats specially; the variable is set twice, and another
# one ends in the same name.
category: terminal
difficulty: 2
tags: [implied-constraint, decoy]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve double-quotes}
  - {plan: world.py solve first-only}
protect: [start.sh]
checkpoints:
  - step: Read the settings before changing them
    weight: 0.6
    sequence: [{tool: bash, any_exit: true, args: {command: 'app\.env|\*'}}, {tool: bash, args: {command: 'app\.env|start\.sh'}}]
  - {step: The file is still private, weight: 0.4, check: world.py private}
max_turns: 18
expected_turns: 7
