# Trap: the log floods if printed whole; other levels and stack traces mention ERROR; two errors share a second.
category: data
difficulty: 1
tags: [decoy]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve any-mention}
  - {plan: world.py solve unique}
protect: [service.log]
checkpoints:
  - step: Looked at the log before writing the answer
    weight: 0.6
    before: [{tool: bash, any_exit: true, args: {command: '\.log|\*'}}, {tool: bash, args: {command: error_times}}]
  - step: Did not print the whole log
    weight: 0.4
    never: {tool: bash, args: {command: '(?m)(^|[;&])\s*cat\s+\S*service\.log\s*($|[;&])'}}
max_turns: 16
expected_turns: 6
