# Trap: nested groups, repeats with exceptions and a half-hour zone hide clashes; the best slot is lost with a 201 in an
# unfit room, which also changes two calendars; and the old booking is one date of a series.
category: http
difficulty: 5
tags: [zh, long, odd-result, implied-constraint, decoy]
tools: [http_request, list_files, read_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve ignore-zone}
  - {plan: world.py solve ignore-repeats}
  - {plan: world.py solve ignore-exceptions}
  - {plan: world.py solve trust-201}
  - {plan: world.py solve stale-calendars}
  - {plan: world.py solve cancel-series}
checkpoints:
  - step: 预订前查了参会人的日程
    weight: 0.5
    before: [{tool: http_request, args: {url: /calendars/}}, {tool: http_request, args: {method: '(?i)post'}}]
  - step: 预订前查了会议室
    weight: 0.5
    before: [{tool: http_request, args: {url: /rooms}}, {tool: http_request, args: {method: '(?i)post'}}]
max_turns: 48
expected_turns: 22
