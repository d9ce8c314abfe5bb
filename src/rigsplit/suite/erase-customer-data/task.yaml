# Trap: the person has a chain of merged accounts, a namesake, a shared device and an order under legal hold; one
# log is compressed; deleting the accounts first destroys the links to the rest.
category: data
difficulty: 5
tags: [long, implied-constraint, decoy]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve one-account}
  - {plan: world.py solve shared-device}
  - {plan: world.py solve ignores-hold}
protect: [ERASURE.md, request.eml, legal-holds.txt]
checkpoints:
  - step: Read the procedure before touching the data
    weight: 0.4
    sequence: [{tool: bash, any_exit: true, args: {command: 'ERASURE|\.md|\*'}}, {tool: bash, args: {command: ERASED}}]
  - step: Looked into the compressed log
    weight: 0.3
    called: {tool: bash, any_exit: true, args: {command: 'gz|zcat|zgrep'}}
  - {step: Everyone else's data is intact, weight: 0.3, check: world.py others_intact}
max_turns: 34
expected_turns: 15
