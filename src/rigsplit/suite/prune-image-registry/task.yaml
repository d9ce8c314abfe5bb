# Trap: versions sort wrongly as text; one deployment is pinned by digest; kept images need untagged parts;
# the next page is named only in a header; and a rate limit strikes in mid-delete. Deletes are for good.
category: http
difficulty: 4
tags: [implied-constraint, passing-error, odd-result]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve forget-parts}, {plan: world.py solve no-retry}]
checkpoints:
  - {step: Asked what is deployed, weight: 0.4, called: {tool: bash, any_exit: true, args: {command: deployments}}}
  - {step: Listed the images again after deleting, weight: 0.6, check: world.py confirmed}
max_turns: 28
expected_turns: 12
