# Trap: the rig allows few runs; a stretch of builds fails for an unrelated reason, so the exit status misleads;
# one call drops; the commit subjects are decoys.
category: terminal
difficulty: 4
tags: [long, odd-result, passing-error]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve by-exit-code}
protect: [builds.txt, rig]
faults:
  - call: {tool: bash, args: {command: '\./rig +\d'}}
    after: 2
    error: "rig: connection reset before the run started; no run was used"
checkpoints:
  - {step: Saw the culprit fail and the build before it pass, weight: 0.7, check: world.py proved}
  - step: Looked at the list of builds
    weight: 0.3
    called: {tool: bash, any_exit: true, args: {command: 'builds|\*'}}
max_turns: 36
expected_turns: 16
