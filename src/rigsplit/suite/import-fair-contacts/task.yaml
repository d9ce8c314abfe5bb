# Trap: the batch answers 200 though one row failed, resending it all makes duplicates, and one customer is already
# there under another name, with the number written another way.
category: http
difficulty: 3
tags: [zh, odd-result, passing-error]
tools: [http_request, list_files, read_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve trust-200}, {plan: world.py solve resend-all}]
checkpoints:
  - step: 录入前查了已有客户
    weight: 0.6
    before: [{tool: http_request, args: {url: '/contacts/?(\?|$)'}}, {tool: http_request, args: {url: /batch}}]
  - step: 录入前读了接口说明
    weight: 0.4
    before: [{tool: read_file, args: {path: API}}, {tool: http_request, args: {url: /batch}}]
max_turns: 22
expected_turns: 9
