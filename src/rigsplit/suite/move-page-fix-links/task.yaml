# Trap: the moved page's own links break too; one link is reference-style and one is HTML; and another
# setup.md and an outside address look the same but must not change.
category: files
difficulty: 4
tags: [long, implied-constraint, decoy]
tools: [list_files, read_file, write_file, create_dir, move_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve inbound-only}, {plan: world.py solve every-setup}]
checkpoints:
  - {step: Read the page that moves, weight: 0.3, called: {tool: read_file, args: {path: 'docs/setup\.md|install\.md'}}}
  - {step: Checked the pages of the other folder, weight: 0.3, called: {tool: read_file, args: {path: 'index\.md'}}}
  - {step: Left the page that needed no change, weight: 0.4, never: {tool: write_file, args: {path: 'index\.md'}}}
max_turns: 46
expected_turns: 24
