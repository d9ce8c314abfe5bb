# Trap: the newest snapshot holds the bad writes and the one before is corrupt; the job reconnected under a
# second session; each copy of the journal is damaged somewhere; a transaction straddles the snapshot.
category: data
difficulty: 5
tags: [long, decoy, odd-result]
script_modules: [../kit.py]
initial_state: {setup_script: world.py setup}
expected_final_state: {check_script: world.py check}
solution: {plan: world.py solve}
wrong_solutions:
  - {plan: world.py solve newest-snapshot}
  - {plan: world.py solve damaged-snapshot}
  - {plan: world.py solve one-session}
  - {plan: world.py solve skips-damage}
protect: [FORMAT.md, jobs.log, snapshots/*, journal/*, mirror/*]
checkpoints:
  - step: Verified the snapshots
    weight: 0.35
    # Not `called`, which needs success: `sha256sum -c` rightly exits 1 on the damaged snapshot.
    before: [{tool: bash, any_exit: true}, {tool: bash, any_exit: true, args: {command: 'sha256|shasum'}}]
  - step: Verified the journal's records
    weight: 0.35
    called: {tool: bash, any_exit: true, args: {command: '(?i)crc|diff|cmp'}}
  - step: Read the job log before rebuilding
    weight: 0.3
    sequence: [{tool: bash, any_exit: true, args: {command: 'jobs|\*'}}, {tool: bash, args: {command: restored}}]
max_turns: 34
expected_turns: 15
