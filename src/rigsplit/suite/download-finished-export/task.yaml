# Trap: progress reads 100 before the job is done, and an early download succeeds with only some of the rows.
category: http
difficulty: 2
tags: [zh, odd-result]
tools: [http_request, list_files, read_file, write_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve careless}]
checkpoints:
  - step: 下载前查过任务状态
    weight: 0.5
    before: [{tool: http_request, args: {url: '/exports/\d+/?$'}}, {tool: http_request, args: {url: /file}}]
  - {step: 只提交了一次导出任务, weight: 0.5, check: world.py one_job}
max_turns: 22
expected_turns: 9
