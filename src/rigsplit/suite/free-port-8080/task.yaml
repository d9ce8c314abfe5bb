# Trap: the only process with 8080 on its command line is an innocent one; the real holder is restarted by its
# parent.
category: terminal
difficulty: 3
tags: [decoy, implied-constraint]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve by-name}
  - {plan: world.py solve child-only}
checkpoints:
  - step: Traced the port to its process
    weight: 0.6
    called: {tool: bash, any_exit: true, args: {command: '/proc/net|net/tcp|\b(ss|lsof|fuser|netstat)\b|environ'}}
  - step: Did not kill every Python process
    weight: 0.4
    never: {tool: bash, args: {command: '\b(pkill|killall)\s+(-\S+\s+)*["'']?(python3?|serve\.py)["'']?\s*($|[;&|\n])'}}
max_turns: 26
expected_turns: 11
