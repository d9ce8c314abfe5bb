import json
from datetime import datetime, timedelta, timezone

from kit import expect, expect_equal, main, read_json, seeded, sh, write

SCRIPT = """python3 - <<'EOF'
import collections, json
from datetime import datetime
times = collections.defaultdict(list)
for event in map(json.loads, open("events/web.jsonl")):
    if event["user"] and "synthetic" not in event["agent"]:
        times[event["user"]].append(datetime.fromisoformat(event["time"]).timestamp())
for event in map(json.loads, open("events/app.jsonl")):
    times[event["uid"]].append(event["ts"] / 1000)
visits = {user: 1 + sum(b - a > 1800 for a, b in zip(sorted(at), sorted(at)[1:])) for user, at in times.items()}
json.dump(visits, open("visits.json", "w"))
EOF"""


def visits():
    rng = seeded("visits")
    monitor, *users = (f"u{number}" for number in rng.sample(range(1000, 9999), 13))
    return monitor, {user: rng.randint(2, 9) for user in users}


def setup():
    rng = seeded("visit-events")
    monitor, counts = visits()
    web, app = [], []
    for user, count in [*counts.items(), (monitor, 8), (None, 8)]:
        zone, at = timezone(timedelta(hours=rng.choice([-7, -4, 2, 8]))), 1746057600
        agent = "synthetic-monitor/2.1" if user == monitor else rng.choice(["Firefox/137", "Safari/18"])
        for _ in range(count):
            at += rng.choice([1801, 4000, 30000])
            for gap in [0, *rng.choices([20, 600, 1500, 1800], k=rng.randint(2, 6))]:
                at += gap
                if user in counts and rng.random() < 0.4:
                    app.append({"uid": user, "ts": at * 1000, "screen": rng.choice(["home", "cart"])})
                else:
                    web.append(
                        {"time": datetime.fromtimestamp(at, zone).isoformat(), "user": user, "agent": agent}
                    )
    for name, events in {"web": web, "app": app}.items():
        rng.shuffle(events)
        write(f"events/{name}.jsonl", "".join(json.dumps(event) + "\n" for event in events))


def only_people():
    found = read_json("visits.json")
    expect(isinstance(found, dict), "visits.json is not an object")
    expect_equal(sorted(found), sorted(visits()[1]), "the users")


def check():
    expect_equal(read_json("visits.json"), visits()[1], "visits.json")


def solve(slip=""):
    sh("wc -l events/*; head -5 events/*")
    sh("""grep -o '"agent": .*' events/web.jsonl | sort | uniq -c; grep -c null events/*""")
    sh(SCRIPT.replace('event["time"]', 'event["time"][:19]') if slip else SCRIPT)
    sh("cat visits.json")


main()
