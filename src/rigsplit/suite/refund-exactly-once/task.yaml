# Trap: both refunds time out, but one went through. Retrying both pays twice; retrying neither leaves one unpaid.
category: http
difficulty: 3
tags: [passing-error, odd-result]
tools: [http_request, list_files, read_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve retry-both}, {plan: world.py solve retry-neither}]
checkpoints:
  - step: Read the API's notes before moving money
    weight: 0.3
    before: [{tool: read_file, args: {path: API}}, {tool: http_request, args: {method: '(?i)post'}}]
  - {step: Looked up what each timeout had done, weight: 0.7, check: world.py looked}
max_turns: 24
expected_turns: 11
