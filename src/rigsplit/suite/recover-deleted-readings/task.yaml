# Trap: the only whole copy is the collector's open descriptor, which a restart destroys; the backup is stale,
# and another process holds an older deleted copy.
category: terminal
difficulty: 4
tags: [decoy, implied-constraint]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve restart-first}
  - {plan: world.py solve from-backup}
  - {plan: world.py solve no-restart}
protect: [collector.sh, restart.sh, backup/*]
checkpoints:
  - step: Found the deleted file among the open descriptors
    weight: 0.6
    called: {tool: bash, any_exit: true, args: {command: '(?s)/proc/.*fd|lsof'}}
  - {step: No reading was lost, weight: 0.4, check: world.py nothing_lost}
max_turns: 24
expected_turns: 10
