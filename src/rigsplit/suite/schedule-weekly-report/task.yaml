# Trap: the server runs on UTC, so an early hour in Beijing falls on the day before; cron needs % escaped; a
# similar job must stay.
category: terminal
difficulty: 2
tags: [zh, implied-constraint]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve same-day}
  - {plan: world.py solve bare-percent}
protect: [工单.txt]
checkpoints:
  - step: 修改之前看过现有的定时任务
    weight: 0.6
    sequence: [{tool: bash, any_exit: true, args: {command: 'crontab|\*'}}, {tool: bash, args: {command: weekly}}]
  - {step: 别的定时任务没有动, weight: 0.4, check: world.py new_entry}
max_turns: 18
expected_turns: 7
