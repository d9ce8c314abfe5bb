# Trap: two students share a name; a resit counts 60 at most, but a deferred exam counts in full; totals tie.
category: data
difficulty: 3
tags: [zh, implied-constraint]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve uncapped}
  - {plan: world.py solve by-name}
protect: [成绩.csv, 二次考试.csv, 教务处通知.txt]
checkpoints:
  - step: 排名之前读了教务处的通知
    weight: 0.6
    sequence: [{tool: bash, any_exit: true, args: {command: '通知|\.txt|\*'}}, {tool: bash, args: {command: 排名}}]
  - {step: 每个学生恰好一行，学号没有走样, weight: 0.4, check: world.py everyone_listed}
max_turns: 18
expected_turns: 7
