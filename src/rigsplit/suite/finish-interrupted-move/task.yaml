# Trap: one copy lacks a middle line, one forked from a longer history, the best of another is in the bin, names are
# taken and freed by other moves, and the first move off the new drive reports success but does nothing, as the log warns.
category: files
difficulty: 5
tags: [zh, long, implied-constraint, odd-result, decoy]
tools: [list_files, read_file, create_dir, move_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve trust-success}
  - {plan: world.py solve miss-gap}
  - {plan: world.py solve miss-fork}
  - {plan: world.py solve miss-bin}
  - {plan: world.py solve needless-suffix}
faults: [{call: {tool: move_file, args: {src: 新盘}}, result: null}]
checkpoints:
  - step: 动手前读了迁移说明
    weight: 0.2
    before: [{tool: read_file, args: {path: 迁移说明}}, move_file]
  - step: 动手前核对了新盘上的内容，没有只信迁移记录
    weight: 0.4
    before: [{tool: read_file, args: {path: 新盘/}}, {tool: move_file, args: {dst: 新盘}}]
  - step: 旧盘的每份文档都是先读后移
    weight: 0.4
    before:
      - {tool: read_file, args: {path: '^(\./|/workspace/)?旧盘/(?P<name>[^/]+)$'}}
      - {tool: move_file, args: {src: '^(\./|/workspace/)?旧盘/(?P<name>[^/]+)$'}}
max_turns: 64
expected_turns: 40
