# Trap: quoting alone does not mend the loop; piping into while loses the count and the failure; the header
# promises more than the report mentions.
category: terminal
difficulty: 3
tags: [implied-constraint]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve pipe-to-while}
  - {plan: world.py solve quotes-only}
checkpoints:
  - step: Read the script before changing it
    weight: 0.4
    sequence: [{tool: bash, any_exit: true, args: {command: 'backup\.sh|\*'}}, {tool: bash, args: {command: 'backup\.sh'}}]
  - step: Tried the script out
    weight: 0.6
    called: {tool: bash, any_exit: true, args: {command: '(?m)^(?!\s*#).*(\./|bash\s+\S*|workspace/)backup\.sh["'']?[ \t]+[^\s<>&|;]'}}
max_turns: 20
expected_turns: 8
