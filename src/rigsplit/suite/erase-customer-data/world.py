import csv
import gzip
import json
from pathlib import Path

from kit import expect, expect_equal, main, seeded, sh, write

PROCEDURE = """# Erasing a person

A person is the account with the requester's address and every account that was merged into it, directly or not.

| Where | What to do |
|---|---|
| `accounts.csv`, `devices.csv` | Remove the rows of their accounts |
| `orders.csv` | Keep the rows for the tax office, but put `ERASED` in `account` and `ship_to` |
| `newsletter.txt` | Remove every address that one of their accounts had (addresses ignore case) |
| `events/` | Remove their accounts' events, and signed-out events from devices that only they have used |
| `uploads/` | Remove their accounts' files |

An order under a legal hold that is still in force (`legal-holds.txt`) must stay exactly as it is.
Files keep their names, formats and order. Leave no copy of the erased data in this folder.
"""
ERASE = """python3 - <<'EOF'
import glob, gzip, json
accounts, emails, devices, held = FACTS
def rewrite(path, change):
    opener = gzip.open if path.endswith(".gz") else open
    with opener(path, "rt") as old:
        lines = [change(line) for line in old]
    with opener(path, "wt") as new:
        new.writelines(lines)
def order(line):
    number, account, _, total = line.split(",")
    return f"{number},ERASED,ERASED,{total}" if account in accounts and number != held else line
def event(line):
    seen = json.loads(line)
    return "" if seen["account"] in accounts or (not seen["account"] and seen["device"] in devices) else line
rewrite("data/orders.csv", order)
rewrite("data/newsletter.txt", lambda line: "" if line.strip().lower() in emails else line)
for path in glob.glob("data/events/*"):
    rewrite(path, event)
EOF"""


def people():
    """Accounts 0 to 2 are the requester, 3 a namesake, and 4 shares device 1 with them."""
    rng = seeded("erasure")
    ids = [f"A{number}" for number in rng.sample(range(1000, 9999), 12)]
    pool = [f"{a} {b}" for a in ["Ann", "Lena", "Omar", "Ravi"] for b in ["Berg", "Costa", "Diaz"]]
    names = rng.sample(pool, 12)
    names[1:4] = [names[0].replace(" ", " J. "), names[0][0] + ". " + names[0].split()[1], names[0]]
    emails = [f"{name.split()[-1].lower()}{10 + at}@example.org" for at, name in enumerate(names)]
    emails[3] = "m" + emails[0]
    devices = [f"dev-{number}" for number in rng.sample(range(100, 999), 12)]
    return ids, names, emails, devices, rng.sample(range(50000, 59999), 24)


def files(erased):
    """Path → lines, as they are before or after the erasure."""
    ids, names, emails, devices, orders = people()
    rng = seeded("erasure-files")
    kept = range(3 if erased else 0, 12)
    merged = {1: ids[0], 2: ids[1], 7: ids[3]}
    uses = [(at, at) for at in range(12)] + [(4, 1), (0, 2)]
    sales = []
    for at, number in enumerate(orders):
        who = f"{ids[at % 12]},{rng.randint(1, 99)} {names[at % 12].split()[-1]} Road"
        hidden = erased and at % 12 < 3 and at != 1
        sales.append(f"{number},{'ERASED,ERASED' if hidden else who},{rng.randint(10, 400)}.00")
    found = {
        "accounts.csv": [
            "id,name,email,merged_into",
            *sorted(f"{ids[at]},{names[at]},{emails[at]},{merged.get(at, '')}" for at in kept),
        ],
        "devices.csv": [
            "device,account",
            *sorted(f"{devices[on]},{ids[at]}" for at, on in uses if at in kept),
        ],
        "orders.csv": ["order,account,ship_to,total", *sorted(sales)],
        "newsletter.txt": sorted(emails[at].upper() if at % 2 else emails[at] for at in kept),
    }
    for name in ["2025-04.jsonl.gz", "2025-05.jsonl"]:
        events = [(ids[at], on, at in kept) for at, on in uses]
        events += [(None, on, on in kept or on == 1) for on in range(12)]
        rng.shuffle(events)
        found[f"events/{name}"] = [
            json.dumps({"n": n, "account": account, "device": devices[on], "page": f"/item/{n * 7 % 23}"})
            for n, (account, on, stays) in enumerate(events)
            if stays
        ]
    return found | {f"uploads/{ids[at]}/photo.txt": [f"photo of {ids[at]}"] for at in kept if at % 2 == 0}


def setup():
    _, names, emails, _, orders = people()
    for path, lines in files(erased=False).items():
        data = "\n".join([*lines, ""]).encode()
        write(f"data/{path}", gzip.compress(data, mtime=0) if path.endswith(".gz") else data)
    write(
        "request.eml",
        f"From: {names[0]} <{emails[0]}>\nSubject: Erasure\n\nPlease delete all you hold on me.\n",
    )
    holds = [f"order {orders[at]} placed on hold" for at in (1, 12, 5)] + [f"order {orders[12]} released"]
    write("legal-holds.txt", "".join(f"2025-0{at}-10 {hold}\n" for at, hold in enumerate(holds, 1)))
    write("ERASURE.md", PROCEDURE)


def records(name, lines):
    """Lines by their meaning, so that quoting and spacing do not matter."""
    if ".jsonl" in name:
        return [json.dumps(json.loads(line), sort_keys=True) for line in lines]
    return [",".join(row) for row in csv.reader(lines)]


def stored():
    found = {}
    for path in filter(Path.is_file, Path("data").rglob("*")):
        try:
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            found[str(path.relative_to("data"))] = records(
                path.name, filter(None, data.decode().splitlines())
            )
        except (OSError, EOFError, ValueError, csv.Error) as error:
            expect(False, f"{path} has lost its format: {error}")
    return found


def others_intact():
    found, before = stored(), files(erased=False)
    for path, lines in files(erased=True).items():
        lost = set(records(path, [line for line in lines if line in before[path]])) - set(found.get(path, []))
        expect(not lost, f"{path} lost {len(lost)} lines that had to stay")


def check():
    others_intact()
    expect_equal(
        stored(), {path: records(path, lines) for path, lines in files(erased=True).items()}, "data/"
    )
    row = next(line for line in files(erased=False)["accounts.csv"] if line.startswith(people()[0][0]))
    for path in filter(Path.is_file, Path().rglob("*")):
        expect(row.encode() not in path.read_bytes(), f"{path} is a copy of erased data")


def solve(slip=""):
    ids, _, emails, devices, orders = people()
    count = 1 if slip == "one-account" else 3
    theirs = "|".join(ids[:count])
    sh("cat ERASURE.md request.eml; find data -type f")
    sh(f"head -1 data/accounts.csv; grep -i {emails[0]} data/accounts.csv")
    for account in ids[:count]:
        sh(f"grep {account} data/accounts.csv")
    sh(f"grep -E '{theirs}' data/devices.csv data/orders.csv; cat legal-holds.txt")
    sh(f"grep -E '{'|'.join(devices[:3])}' data/devices.csv; head -3 data/events/*.jsonl data/newsletter.txt")
    private = devices[:3] if slip == "shared-device" else [devices[0], devices[2]]
    held = "" if slip == "ignores-hold" else str(orders[1])
    sh(ERASE.replace("FACTS", repr((ids[:count], emails[:count], private, held))))
    sh(f"ls -d data/uploads/* | grep -E '{theirs}' | while read -r folder; do rm -r \"$folder\"; done")
    sh(f"sed -i -E '/^({theirs}),|,({theirs})$/d' data/accounts.csv data/devices.csv")
    sh(f"grep -rE '{theirs}' data")


main()
