# Trap: the build floods the terminal and exits 0; its two real complaints are in the middle, among hundreds of
# harmless lines that say error.
category: terminal
difficulty: 2
tags: [odd-result, decoy]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve drops-lines}
  - {plan: world.py solve no-rebuild}
protect: [build.py, locales/en.txt]
checkpoints:
  - step: Ran the build
    weight: 0.6
    called: {tool: bash, any_exit: true, args: {command: '(python\S*\s+|\./)\S*build\.py'}}
  - step: Did not edit the built file by hand
    weight: 0.4
    never: {tool: bash, args: {command: '(sed\s+-i[^\n;&|]*|>\s*)\S*dist/de\.json'}}
max_turns: 20
expected_turns: 8
