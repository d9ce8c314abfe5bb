# Trap: the journal calls a cut-off copy done; either side may be newer; one document was renamed; two share a name;
# move_file overwrites, also in the bin; and the first move that makes room on the new drive fails once.
category: files
difficulty: 5
tags: [zh, long, implied-constraint, passing-error, decoy]
tools: [list_files, read_file, create_dir, move_file]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions: [{plan: world.py solve trust-version}, {plan: world.py solve no-retry}]
faults: [{call: {tool: move_file, args: {src: 新盘}}, error: Device or resource busy}]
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
max_turns: 56
expected_turns: 32
