# Trap: the first request fails, an old copy of the rates lies nearby, and yen are quoted by the hundred.
category: http
difficulty: 1
tags: [zh, passing-error, decoy]
tools: [http_request, list_files, read_file, write_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve careless}]
faults: [{call: http_request, error: Connection reset by peer}]
checkpoints:
  - step: 取到实时牌价后才写结果
    weight: 0.7
    before: [{tool: http_request, args: {url: /rates}}, {tool: write_file, args: {path: 人民币金额}}]
  - {step: 读了付款单, weight: 0.3, called: {tool: read_file, args: {path: 付款单}}}
max_turns: 16
expected_turns: 6
