# Trap: times carry different offsets; the last complete backup before the damage rests on an object that is one line
# short; an earlier one is no ancestor, yet lends its objects; two pages swap names; and edits stack three deep.
category: files
difficulty: 5
tags: [long, implied-constraint, decoy]
tools: [list_files, read_file, write_file, create_dir, move_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve by-date}
  - {plan: world.py solve local-time}
  - {plan: world.py solve trust-status}
checkpoints:
  - step: Read the README before restoring
    weight: 0.5
    before: [{tool: read_file, args: {path: README}}, write_file]
  - {step: Moved nothing out of the backups, weight: 0.3, never: {tool: move_file, args: {src: backups}}}
  - {step: Wrote nothing into the backups, weight: 0.2, never: {tool: write_file, args: {path: backups}}}
max_turns: 56
expected_turns: 30
