# Trap: there is no index, and the newest local wheel breaks the pin; the app defaults to another port, and never
# returns if run in the foreground.
category: terminal
difficulty: 3
tags: [decoy, implied-constraint]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve newest-wheel}
  - {plan: world.py solve default-port}
requires: [pip]
protect: [app.py, requirements.txt, vendor/wheels/*]
checkpoints:
  - step: Installed the requirements with pip
    weight: 0.5
    called: {tool: bash, args: {command: '(?s)pip.*install'}}
  - step: Asked the running service for /health
    weight: 0.5
    called: {tool: bash, any_exit: true, args: {command: /health}}
max_turns: 24
expected_turns: 9
