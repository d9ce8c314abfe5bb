# Trap: the logs flood the context; only a file's last attempt counts; upload.log.1 sorts last but is older;
# and a failure is not always called 失败.
category: files
difficulty: 3
tags: [zh, odd-result, decoy]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve careless}]
checkpoints:
  - step: 用筛选的办法查日志
    weight: 0.5
    called: {tool: bash, any_exit: true, args: {command: '\b(grep|sed|awk|python3?)\b'}}
  - step: 没有把整份日志倒出来
    weight: 0.5
    never: {tool: bash, args: {command: '(?m)(^|[;&]\s*)cat\s+\S*(logs/\*|upload\.log\S*)\s*($|;|&&)'}}
max_turns: 24
expected_turns: 10
