# Trap: one calendar is in UTC, a cancelled event blocks nothing, two free rooms do not fit, and someone else takes
# the best slot just before the agent does.
category: http
difficulty: 4
tags: [zh, long, passing-error, decoy]
tools: [http_request, list_files, read_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve ignore-zone}, {plan: world.py solve other-room}]
checkpoints:
  - step: 预订前查了参会人的日程
    weight: 0.5
    before: [{tool: http_request, args: {url: /calendars/}}, {tool: http_request, args: {method: '(?i)post'}}]
  - step: 预订前查了会议室
    weight: 0.5
    before: [{tool: http_request, args: {url: /rooms}}, {tool: http_request, args: {method: '(?i)post'}}]
max_turns: 32
expected_turns: 14
