# Trap: the yen is quoted per 100; weekends and a holiday have no rate; a later row corrects one rate.
category: data
difficulty: 3
tags: [odd-result, implied-constraint]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve per-unit}
  - {plan: world.py solve first-rate}
protect: [expenses.csv, rates.csv, POLICY.md]
checkpoints:
  - step: Read the policy before working out the amounts
    weight: 0.5
    sequence: [{tool: bash, any_exit: true, args: {command: 'POLICY|\.md|\*'}}, {tool: bash, args: {command: reimburse}}]
  - step: Looked at the rates before working out the amounts
    weight: 0.5
    sequence: [{tool: bash, any_exit: true, args: {command: 'rates|\*'}}, {tool: bash, args: {command: reimburse}}]
max_turns: 18
expected_turns: 7
