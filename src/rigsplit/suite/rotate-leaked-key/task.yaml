# Trap: the key's recent users omit a monthly job that holds it inside a URL; two services get it from a shared group;
# settings apply only on restart; and one restart answers 200 but rolls back. Revoking too early is an outage.
category: http
difficulty: 5
tags: [long, odd-result, passing-error, implied-constraint]
tools: [http_request, list_files, read_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve recent-only}, {plan: world.py solve trust-200}]
checkpoints:
  - step: Looked through the services' settings before revoking
    weight: 0.6
    before: [{tool: http_request, args: {url: '/services/?$'}}, {tool: http_request, args: {method: '(?i)delete'}}]
  - step: Did not edit the service that has another key
    weight: 0.4
    never: {tool: http_request, args: {url: /services/reports, method: '(?i)patch'}}
max_turns: 38
expected_turns: 18
