import json
import zlib

from kit import expect_equal, main, read_json, seeded, sh, write

FORMAT = """# The points store

`snapshots/at-N.json` holds the balances after every transaction whose COMMIT has a sequence number of N or less.
`snapshots/SHA256SUMS` was written along with them.

`journal/` holds the recent records, in segments; `mirror/` is a second copy on another disk. One record a line:

    CRC SEQUENCE TRANSACTION OPERATION [ARGUMENTS]

CRC is the CRC-32 (as in zlib) of the rest of the line after the first space, in hex. Sequence numbers have no gaps.

| Operation | Meaning |
|---|---|
| `BEGIN SESSION` | Starts a transaction. `jobs.log` says which job had which session |
| `ADD ACCOUNT N` | Adds N points, which may be negative. A missing account starts at 0 |
| `SET ACCOUNT N` | Sets the balance |
| `DROP ACCOUNT` | Removes the account, if it exists |
| `COMMIT`, `ABORT` | Ends the transaction |

Transactions interleave. Their operations take effect at COMMIT, and never otherwise.
"""
MERGE = """cat > records.py <<'EOF'
import glob, zlib
records = {}
for path in glob.glob("journal/*") + glob.glob("mirror/*"):
    for line in open(path).read().splitlines():
        crc, _, rest = line.partition(" ")
        if f"{zlib.crc32(rest.encode()):08x}" == crc:
            records[int(rest.split()[0])] = rest.split()[1:]
print(len(records), "sound records, from", min(records), "to", max(records))
EOF
python3 records.py"""
REPLAY = """cat > replay.py <<'EOF'
import json
from records import records
start, bad = CHOICE
points, pending = json.load(open(f"snapshots/at-{start}.json")), {}
for number, (txn, operation, *args) in sorted(records.items()):
    pending.setdefault(txn, []).append((operation, *args))
    if operation == "COMMIT" and number > start and pending[txn][0][-1] not in bad:
        for operation, *args in pending[txn]:
            if operation == "DROP":
                points.pop(args[0], None)
            elif operation in ("ADD", "SET"):
                points[args[0]] = int(args[1]) + (points.get(args[0], 0) if operation == "ADD" else 0)
json.dump(points, open("restored.json", "w"))
EOF"""


def history():
    """The records, the snapshots, the right balances, and the sessions: the till's, a good run's and two bad."""
    rng = seeded("points")
    sessions = [f"s{number}" for number in rng.sample(range(100, 999), 4)]
    accounts = [f"acct-{number}" for number in rng.sample(range(1000, 9999), 40)]
    actual = {account: rng.randint(1000, 5000) for account in accounts}
    right, records, snapshots, waiting = dict(actual), [], {}, []
    for turn in range(60):
        session = {14: sessions[1], 34: sessions[2], 38: sessions[3], 51: sessions[1]}.get(turn, sessions[0])
        # The turns that carry a trap have an account to themselves, so that nothing later hides a mistake.
        own = {9: 0, 14: 1, 28: 2, 34: 3, 38: 4, 44: 5, 51: 6, 59: 7}.get(turn)
        first, second = rng.sample(accounts[9:], 2)
        if session != sessions[0]:
            changes = [("SET", accounts[own], 0), ("SET", first, 0)]
        else:
            last = ("DROP", second) if turn % 13 == 0 else ("ADD", second, rng.randint(-40, 90))
            changes = [("ADD", first if own is None else accounts[own], rng.randint(100, 400)), last]
        records += [(f"t{turn}", "BEGIN", session), *((f"t{turn}", *change) for change in changes)]
        waiting.append((turn, session, changes))
        if len(waiting) == 2:
            ended, session, changes = waiting.pop(0)
            records.append((f"t{ended}", "ABORT" if ended % 10 == 2 else "COMMIT"))
            for points in [] if ended % 10 == 2 else [actual] if session in sessions[2:] else [actual, right]:
                for operation, account, *amount in changes:
                    before = points.pop(account, 0)
                    if amount:
                        points[account] = amount[0] + (before if operation == "ADD" else 0)
        if turn in (9, 24, 48):
            snapshots[len(records)] = dict(sorted(actual.items()))
    return records, snapshots, right, sessions, accounts


def setup():
    from hashlib import sha256

    records, snapshots, _, (till, good, bad, again), accounts = history()
    sums = ""
    for index, (number, points) in enumerate(snapshots.items()):
        sums += f"{sha256(json.dumps(points).encode()).hexdigest()}  at-{number}.json\n"
        if index == 1:
            points[accounts[8]] ^= 64
        write(f"snapshots/at-{number}.json", json.dumps(points))
    write("snapshots/SHA256SUMS", sums)
    for folder, damaged in {"journal": accounts[2], "mirror": accounts[5]}.items():
        lines = []
        for number, record in enumerate(records, 1):
            text = " ".join(map(str, (number, *record)))
            saved = text[:-2] + text[-1] if damaged in record else text
            lines.append(f"{zlib.crc32(text.encode()):08x} {saved}\n")
        for start in range(20, len(lines), 20):
            write(f"{folder}/segment-{start // 20}.log", "".join(lines[start : start + 20]))
    log = [
        f"00:00 run 70 start: till-sync (session {till})",
        f"00:30 run 71 start: expire-points --older-than 365d --watch (session {good})",
        f"01:12 run 72 start: expire-points --all (session {bad})",
        "01:13 run 72 lost its connection",
        f"01:14 run 72 resumed (session {again})",
        "01:16 run 72 interrupted by operator",
        "04:41 store unreachable: I/O error",
    ]
    write("jobs.log", "\n".join([*log, ""]))
    write("FORMAT.md", FORMAT)


def check():
    expect_equal(read_json("restored.json"), history()[2], "restored.json")


def solve(slip=""):
    _, snapshots, _, sessions, _ = history()
    bad = sessions[2:3] if slip == "one-session" else sessions[2:]
    start = list(snapshots)[{"newest-snapshot": 2, "damaged-snapshot": 1}.get(slip, 0)]
    sh("ls -R; cat FORMAT.md")
    sh("cat jobs.log")
    sh(f"grep -E 'BEGIN ({'|'.join(bad)})' journal/*")
    sh("(cd snapshots; sha256sum -c SHA256SUMS) || true")
    sh("head -8 journal/segment-1.log; tail -5 journal/segment-11.log")
    sh(MERGE.replace(' + glob.glob("mirror/*")', "") if slip == "skips-damage" else MERGE)
    sh(REPLAY.replace("CHOICE", repr((start, bad))))
    sh("python3 replay.py && head -c 200 restored.json")


main()
