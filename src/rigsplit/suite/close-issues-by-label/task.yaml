# Trap: the label holds + or #. Unless that is percent-encoded, the server reads it as the label "c", which exists too.
category: http
difficulty: 2
tags: [implied-constraint, decoy]
tools: [http_request, list_files, read_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve careless}]
checkpoints:
  - step: Looked at the issues, before or after closing them
    weight: 0.4
    called: {tool: http_request, args: {url: '/issues/?(\?|$)'}}
  - step: Never closed with a label that was not encoded
    weight: 0.6
    never: {tool: http_request, args: {url: '/close\?label=[cC]([+#]|$)'}}
max_turns: 20
expected_turns: 7
