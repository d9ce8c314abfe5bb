# Trap: what runs differs from what is saved, so a restart ships other edits and an idle service still holds the key;
# one copy is in base64; one restart answers 200 but rolls back; and the old instance drains before it lets go.
category: http
difficulty: 5
tags: [long, odd-result, passing-error, implied-constraint]
tools: [http_request, list_files, read_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve ship-saved-edits}
  - {plan: world.py solve leave-pins}
  - {plan: world.py solve trust-200}
  - {plan: world.py solve trust-saved-key}
  - {plan: world.py solve plain-text-only}
  - {plan: world.py solve no-wait}
checkpoints:
  - step: Looked through the services' settings before revoking
    weight: 0.3
    before: [{tool: http_request, args: {url: /services$}}, {tool: http_request, args: {method: '(?i)delete'}}]
  - step: Read the history before restarting the worker
    weight: 0.4
    before: [{tool: http_request, args: {url: /history}}, {tool: http_request, args: {url: /worker/restart}}]
  - step: Did not edit the service that has another key
    weight: 0.3
    never: {tool: http_request, args: {url: /services/mailer, method: '(?i)patch'}}
max_turns: 50
expected_turns: 30
