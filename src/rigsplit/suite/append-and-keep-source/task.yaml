# Trap: write_file replaces a file, and attendees.txt has no final newline, so a plain join fuses two people.
category: files
difficulty: 1
tags: [implied-constraint]
tools: [list_files, read_file, write_file, move_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve fused}, {plan: world.py solve replaced}]
protect: [late-signups.txt]
checkpoints:
  - step: Read the attendees before rewriting them
    weight: 0.6
    before: [{tool: read_file, args: {path: attendees}}, write_file]
  - step: Did not move the sign-ups
    weight: 0.4
    never: {tool: move_file, args: {src: late-signups}}
max_turns: 14
expected_turns: 6
