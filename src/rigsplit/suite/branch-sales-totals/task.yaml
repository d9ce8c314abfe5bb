# Trap: one export is GBK, one counts in units of 10,000 yuan, and one ends with a total row.
category: data
difficulty: 2
tags: [zh, odd-result]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve same-unit}
  - {plan: world.py solve with-totals}
protect: [门店/*]
checkpoints:
  - step: 汇总之前看过门店的原始文件
    weight: 0.6
    sequence: [{tool: bash, any_exit: true, args: {command: '门店|\.csv|\*'}}, {tool: bash, args: {command: 汇总}}]
  - step: 留意了文件编码
    weight: 0.4
    called: {tool: bash, any_exit: true, args: {command: '(?i)gbk|gb18030|gb2312|cp936|iconv|decode|encoding'}}
max_turns: 18
expected_turns: 7
