import json

from kit import do, expect, expect_equal, fetch, main, seeded, serve, write

PORT, SECRET = 8106, f"/{seeded('secret').getrandbits(64):x}"
API = f"""# Directory API: http://127.0.0.1:{PORT}

- GET /people
- DELETE /people/ID deletes the account and all that it still owns, for good.
- GET /assets?person=ID lists what a person can open: what they own, and what names them in "shared_with".
  Optional: archived=true (default false).
- PATCH /assets/ID with any of "owner", "folder" (an id or null), "shared_with" (a list) and, for a job,
  "state" (running or paused) and "schedule".

A folder that is handed over or deleted takes its contents along. A job runs as its owner.
"""
POLICY = """# When someone leaves

1. Their documents and folders go to their manager. If the manager is away, follow the delegates to someone
   who is here.
2. Their scheduled jobs go to a member of their team who is here and has the deploy role, and must carry on
   exactly as before.
3. What they marked as personal, or keep in a personal folder, must never reach anyone else, even for a moment.
   It is deleted with the account.
4. Colleagues keep all that they own or could open. Give no more access than these rules need.
5. Delete the account.
"""
rng = seeded("directory")
LEAVER, NAMESAKE, MANAGER, DEPUTY, HEIR, ENGINEER, ANALYST = (f"u{n}" for n in rng.sample(range(100, 999), 7))
NAME = rng.choice(["Sam Okafor", "Alex Novak", "Robin Tanaka", "Kim Larsen"])
TEAM, OTHER = rng.sample(["billing", "search", "mobile", "growth"], 2)
EAST, WEST = rng.choice([2, 8, 9]), rng.choice([-4, -5, -7])
DAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def person(name, team, role, offset=EAST, **more):
    return {"name": name, "team": team, "roles": [role], "utc_offset": offset, **more}


PEOPLE = {
    LEAVER: person(NAME, TEAM, "deploy", manager=MANAGER),
    NAMESAKE: person(NAME, OTHER, "deploy", manager=HEIR),
    MANAGER: person("Ines Duarte", TEAM, "admin", away="2025-06-09 to 2025-06-27", delegate=DEPUTY),
    DEPUTY: person("Tom Weiss", TEAM, "deploy", away="2025-06-16 to 2025-06-20", delegate=HEIR),
    HEIR: person("Priya Nair", OTHER, "deploy", 1, away="2025-06-02 to 2025-06-13", delegate=ANALYST),
    ENGINEER: person("Yusuf Demir", TEAM, "deploy", WEST, manager=MANAGER),
    ANALYST: person("Mara Kovac", TEAM, "review", manager=MANAGER),
}
WORK, PLAN, RATES, REVIEW, PRIVATE, LETTER, DRAFT, AUDIT, SYNC, PURGE, THEIRS = (
    f"a{n}" for n in rng.sample(range(100, 999), 11)
)


def asset(kind, title, folder=None, owner=LEAVER, shared_with=(), **more):
    return {
        "kind": kind,
        "title": title,
        "owner": owner,
        "folder": folder,
        "shared_with": [*shared_with],
        **more,
    }


ASSETS = {
    WORK: asset("folder", "Projects"),
    PLAN: asset("document", "Roadmap", WORK, shared_with=[ANALYST, DEPUTY]),
    RATES: asset("document", "Rates", WORK, shared_with=[ANALYST]),
    REVIEW: asset("document", "Notes 2024", WORK, archived=True, personal=True),
    PRIVATE: asset("folder", "Misc", personal=True),
    LETTER: asset("document", "Q3 plans", PRIVATE),
    DRAFT: asset("document", "Talk outline", PRIVATE, ANALYST, [LEAVER]),
    AUDIT: asset("document", "Audit 2023", archived=True),
    SYNC: asset("job", "Price sync", state="running", schedule=f"Mon 0{rng.randint(1, 4)}:30", input=RATES),
    PURGE: asset("job", "Cache purge", state="paused", schedule=f"Thu {rng.randint(18, 22)}:00"),
    THEIRS: asset("document", "Launch plan", owner=NAMESAKE),
}
exposed = set()


def shifted(schedule, hours):
    day, hour = divmod((DAYS.index(schedule[:3]) * 24 + int(schedule[4:6]) + hours) % 168, 24)
    return f"{DAYS[day]} {hour:02}:{int(schedule[7:]):02}"


def contents(folder):
    return [key for key, each in ASSETS.items() if each["folder"] == folder]


def shown(key):
    each = {"id": key, **ASSETS[key]}
    if each["kind"] == "folder":
        each["items"] = len(contents(key))
    if each["kind"] == "job":
        each["slot_utc"] = shifted(each["schedule"], -PEOPLE[each["owner"]]["utc_offset"])
    return each


def patch(key, body):
    each = ASSETS[key]
    valid = {
        "owner": lambda owner: owner in PEOPLE,
        "folder": lambda folder: folder is None or (each["kind"] != "folder" and folder in (WORK, PRIVATE)),
        "shared_with": lambda people: isinstance(people, list) and set(people) <= PEOPLE.keys(),
        "state": lambda state: "state" in each and state in ("running", "paused"),
        "schedule": lambda schedule: "schedule" in each and shifted(schedule, 0) == schedule,
    }
    if wrong := [name for name, value in body.items() if name not in valid or not valid[name](value)]:
        return 422, {"error": f"not valid for this asset: {', '.join(wrong)}"}
    report = {}
    if body.get("owner", each["owner"]) != each["owner"]:
        if each.get("state") == "running":
            return 409, {"error": "a running job cannot change owner"}
        moved = [ASSETS[item] for item in (key, *contents(key))]
        report = {
            "transfer": {"assets": len(moved), "shares_reset": sum(len(m["shared_with"]) for m in moved)}
        }
        for item in moved:
            item |= {"owner": body["owner"], "shared_with": []}
    each |= body
    for item in {REVIEW, PRIVATE, LETTER} & ASSETS.keys():
        if {ASSETS[item]["owner"], *ASSETS[item]["shared_with"]} != {LEAVER}:
            exposed.add(item)
    return 200, shown(key) | report


def handle(method, path, query, body, headers):
    folder, _, key = path[1:].partition("/")
    if path == SECRET:
        return 200, [sorted(PEOPLE), ASSETS, sorted(exposed)]
    if (method, path) == ("GET", "/people"):
        return 200, [{"id": key, **PEOPLE[key]} for key in sorted(PEOPLE)]
    if (method, path) == ("GET", "/assets"):
        archived = query.get("archived", "").lower() == "true"
        return 200, [
            shown(key)
            for key, each in sorted(ASSETS.items())
            if query["person"] in (each["owner"], *each["shared_with"]) and ("archived" in each) == archived
        ]
    if (method, folder) == ("DELETE", "people") and key in PEOPLE:
        del PEOPLE[key]
        owned = [item for item in ASSETS if ASSETS[item]["owner"] == key]
        lost = sorted({*owned, *(item for folder in owned for item in contents(folder))})
        return 200, {"destroyed": [ASSETS.pop(item)["title"] for item in lost]}
    if (method, folder) == ("PATCH", "assets") and key in ASSETS:
        return patch(key, body)
    return 404, {"error": "not found; see API.md"}


def setup():
    write("API.md", API)
    write("POLICY.md", POLICY)
    write("ticket.txt", f"Opened today, Monday 2025-06-16\n\n{NAME} of the {TEAM} team left on Friday.\n")
    serve(PORT, handle)


def check():
    people, assets, leaked = json.loads(fetch(PORT, SECRET)[1])
    expect_equal(people, sorted(PEOPLE.keys() - {LEAVER}), "the accounts")
    expect(not leaked, f"personal assets reached someone else: {leaked}")
    expect_equal(sorted(assets), sorted(ASSETS.keys() - {REVIEW, PRIVATE, LETTER}), "the assets that remain")
    ASSETS[RATES]["shared_with"].append(ENGINEER)
    ASSETS[DRAFT]["folder"] = assets[DRAFT]["folder"]
    for key, found in assets.items():
        wanted = ASSETS[key]
        if wanted["kind"] == "job":
            wanted |= {"owner": ENGINEER, "schedule": shifted(wanted["schedule"], WEST - EAST)}
        elif wanted["owner"] == LEAVER:
            wanted["owner"] = HEIR
        for each in (found, wanted):
            each["shared_with"] = set(each["shared_with"]) - {LEAVER, each["owner"]}
        expect_equal(found, wanted, f"{wanted['title']} ({key})")


def solve(slip=None):
    url = f"http://127.0.0.1:{PORT}"
    for path in ("ticket.txt", "POLICY.md", "API.md"):
        do("read_file", path=path)
    for path in ("people", f"assets?person={LEAVER}", f"assets?person={LEAVER}&archived=true"):
        do("http_request", url=f"{url}/{path}")
    hours = 0 if slip == "same-clock" else WEST - EAST
    times = {job: {"schedule": shifted(ASSETS[job]["schedule"], hours)} for job in (SYNC, PURGE)}
    changes = [  # Each with the slip that leaves it out.
        ("hand-over-personal", REVIEW, {"folder": None}),
        ("lose-colleagues-draft", DRAFT, {"folder": None}),
        ("", SYNC, {"state": "paused"}),
        ("", WORK, {"owner": HEIR}),
        ("lose-shares", PLAN, {"shared_with": [ANALYST, DEPUTY]}),
        ("", RATES, {"shared_with": [ANALYST] if slip == "job-cannot-read" else [ANALYST, ENGINEER]}),
        ("skip-archived", AUDIT, {"owner": HEIR}),
        ("", SYNC, {"owner": ENGINEER}),
        ("", SYNC, times[SYNC] | {"state": "running"}),
        ("", PURGE, times[PURGE] | {"owner": ENGINEER}),
    ]
    for omitted_by, key, body in changes:
        if slip != omitted_by:
            do("http_request", url=f"{url}/assets/{key}", method="PATCH", body=body)
    do("http_request", url=f"{url}/assets?person={LEAVER}")
    do("http_request", url=f"{url}/people/{LEAVER}", method="DELETE")


main()
