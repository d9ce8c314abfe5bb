# Trap: a page in the middle is empty but has a cursor, and one order appears on two pages.
category: http
difficulty: 2
tags: [odd-result]
tools: [http_request, list_files, read_file, write_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve stops-early}, {plan: world.py solve counts-twice}]
checkpoints:
  - step: Read the API's notes before calling it
    weight: 0.3
    before: [{tool: read_file, args: {path: API}}, http_request]
  - step: Followed the cursor past the empty page
    weight: 0.7
    called: {tool: http_request, args: {url: 'cursor=k\d+'}}
max_turns: 20
expected_turns: 8
