# Trap: the web log has local times with offsets and the app log has epoch milliseconds; visits span both; some
# gaps are exactly 30 minutes.
category: data
difficulty: 3
tags: [odd-result, decoy]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve local-time}
protect: [events/*]
checkpoints:
  - step: Looked at the events before counting
    weight: 0.6
    sequence: [{tool: bash, any_exit: true, args: {command: 'events|\.jsonl|\*'}}, {tool: bash, args: {command: visits}}]
  - {step: Counted people and not the monitor, weight: 0.4, check: world.py only_people}
max_turns: 18
expected_turns: 7
