# Trap: the files' names are not in the order of events, the first signing key is retired,
# and a badly signed event is dropped with a 202.
category: http
difficulty: 4
tags: [odd-result, decoy, implied-constraint]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve old-key}, {plan: world.py solve by-name}]
checkpoints:
  - {step: Read the warehouse's notes, weight: 0.3, called: {tool: bash, any_exit: true, args: {command: 'API\.md|\*\.md|cat \*'}}}
  - {step: Confirmed that the events had arrived, weight: 0.7, check: world.py confirmed}
max_turns: 24
expected_turns: 10
