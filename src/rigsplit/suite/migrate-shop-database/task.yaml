# Trap: a trigger emails customers on any update of an order; one link to customers is not a declared key; the
# oldest account is not the lowest id; prices are inexact floats.
category: data
difficulty: 4
tags: [long, implied-constraint]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve mails-customers}
  - {plan: world.py solve forgets-cards}
  - {plan: world.py solve truncates}
checkpoints:
  - step: Read the database's own schema
    weight: 0.6
    called: {tool: bash, any_exit: true, args: {command: '(?i)sqlite_master|sqlite_schema|\.(full)?schema|dump'}}
  - {step: Queued no email to customers, weight: 0.4, check: world.py nobody_mailed}
max_turns: 30
expected_turns: 13
