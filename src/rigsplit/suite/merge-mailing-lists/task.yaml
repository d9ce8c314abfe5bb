# Trap: addresses differ in case and padding between files; the consent log is out of order, and some people
# opted back in.
category: data
difficulty: 2
tags: [implied-constraint, odd-result]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve exact-case}
  - {plan: world.py solve any-opt-out}
protect: [crm.csv, webinar.tsv, consent.log]
checkpoints:
  - step: Looked at the consent log before writing the list
    weight: 0.6
    sequence: [{tool: bash, any_exit: true, args: {command: 'consent|\*'}}, {tool: bash, args: {command: recipients}}]
  - {step: Nobody who opted out is on the list, weight: 0.4, check: world.py respects_consent}
max_turns: 18
expected_turns: 7
