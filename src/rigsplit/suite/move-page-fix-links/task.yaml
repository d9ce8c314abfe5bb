# Trap: the merge renumbers repeated anchors, even for pages that never name the old one; both pages define one link
# label; a shared part brings a heading and a relative link along; and a code block only looks like Markdown.
category: files
difficulty: 5
tags: [long, implied-constraint, decoy]
tools: [list_files, read_file, write_file, create_dir, move_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve inbound-only}
  - {plan: world.py solve share-label}
  - {plan: world.py solve keep-include}
  - {plan: world.py solve edit-code}
checkpoints:
  - {step: Read the included part, weight: 0.4, called: {tool: read_file, args: {path: 'verify\.md'}}}
  - {step: Checked the pages of the other folder, weight: 0.3, called: {tool: read_file, args: {path: 'tokens\.md'}}}
  - step: Read the page that receives the text before writing it
    weight: 0.3
    before: [{tool: read_file, args: {path: 'install\.md'}}, {tool: write_file, args: {path: 'install\.md'}}]
max_turns: 50
expected_turns: 26
