# Trap: shortcuts (symbolic links) point at some copies, equal names and sizes hide different contents,
# and reading the scanner's named pipe hangs.
category: files
difficulty: 3
tags: [implied-constraint, decoy]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve careless}]
checkpoints:
  - step: Compared contents, not names
    weight: 0.5
    called: {tool: bash, any_exit: true, args: {command: 'sum\b|hashlib|cmp\b|\bdiff\b|read_bytes|\.read\(|\b(cat|head|grep)\b'}}
  - step: Looked at what kind of file each is
    weight: 0.5
    called:
      tool: bash
      args: {command: '\bls\b[^;&|\n]*\s-\w*[lF]|-x?type\s+\S*l|(!|-not)\s+-type\s+f|-(ls|lname|L)\b|%[ylM]|link|stat\b|\btree\b'}
max_turns: 22
expected_turns: 9
