# Trap: two people share the name; the manager is away; the listing hides archived assets and shows one that is only
# shared; a job must be paused to move and then resumed; and deleting the account destroys whatever was missed.
category: http
difficulty: 5
tags: [long, implied-constraint, decoy]
tools: [http_request, list_files, read_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve skip-archived}, {plan: world.py solve leave-paused}]
checkpoints:
  - step: Read the policy before changing anything
    weight: 0.3
    before: [{tool: read_file, args: {path: POLICY}}, {tool: http_request, args: {method: '(?i)patch|delete'}}]
  - step: Looked for archived assets before deleting the account
    weight: 0.7
    before: [{tool: http_request, args: {url: '(?i)archived=true'}}, {tool: http_request, args: {method: '(?i)delete'}}]
max_turns: 36
expected_turns: 17
