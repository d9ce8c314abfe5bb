import json

from kit import do, expect_equal, fetch, main, seeded, serve, write

PORT, SECRET = 8106, f"/{seeded('secret').getrandbits(64):x}"
API = f"""# Directory API: http://127.0.0.1:{PORT}

- GET /people
- DELETE /people/ID deletes the account and all that it still owns, for good.
- GET /assets?person=ID lists what a person can open. Optional: archived=true (default false).
- PATCH /assets/ID with "owner" or, for a job, "state" (running or paused).
"""
POLICY = """# When someone leaves

1. Their documents go to their manager. If the manager is away, follow the delegates to someone who is here.
2. Their scheduled jobs go to a member of their team who is here and has the deploy role, and carry on as before.
3. What they marked as personal must not go to anyone. It is deleted with the account.
4. Delete the account.
"""
rng = seeded("directory")
LEAVER, NAMESAKE, MANAGER, DEPUTY, HEIR, ENGINEER = (f"u{n}" for n in rng.sample(range(100, 999), 6))
NAME = rng.choice(["Sam Okafor", "Alex Novak", "Robin Tanaka", "Kim Larsen"])
TEAM, OTHER = rng.sample(["billing", "search", "mobile", "growth"], 2)
PEOPLE = {
    LEAVER: {"name": NAME, "team": TEAM, "manager": MANAGER, "roles": ["deploy"]},
    NAMESAKE: {"name": NAME, "team": OTHER, "manager": HEIR, "roles": ["deploy"]},
    MANAGER: {"name": "Ines Duarte", "team": TEAM, "roles": [], "away": True, "delegate": DEPUTY},
    DEPUTY: {"name": "Tom Weiss", "team": TEAM, "roles": ["deploy"], "away": True, "delegate": HEIR},
    HEIR: {"name": "Priya Nair", "team": OTHER, "roles": ["deploy"]},
    ENGINEER: {"name": "Yusuf Demir", "team": TEAM, "manager": MANAGER, "roles": ["deploy"]},
}
PLAN, AUDIT, DIARY, SHARED, JOB, THEIRS = (f"a{n}" for n in rng.sample(range(100, 999), 6))
ASSETS = {
    PLAN: {"kind": "document", "title": "Roadmap", "owner": LEAVER},
    AUDIT: {"kind": "document", "title": "Audit 2023", "owner": LEAVER, "archived": True},
    DIARY: {"kind": "document", "title": "Notes", "owner": LEAVER, "personal": True},
    SHARED: {"kind": "document", "title": "Runbook", "owner": ENGINEER, "shared_with": LEAVER},
    JOB: {"kind": "job", "title": "Nightly sync", "owner": LEAVER, "state": "running"},
    THEIRS: {"kind": "document", "title": "Launch plan", "owner": NAMESAKE},
}


def handle(method, path, query, body, headers):
    folder, _, key = path[1:].partition("/")
    if path == SECRET:
        return 200, [sorted(PEOPLE), ASSETS]
    if (method, path) == ("GET", "/people"):
        owners = [asset["owner"] for asset in ASSETS.values()]
        return 200, [{"id": key, **PEOPLE[key], "assets_owned": owners.count(key)} for key in sorted(PEOPLE)]
    if (method, path) == ("GET", "/assets"):
        archived = query.get("archived", "").lower() == "true"
        return 200, [
            {"id": key, **asset}
            for key, asset in sorted(ASSETS.items())
            if query["person"] in (asset["owner"], asset.get("shared_with"))
            and ("archived" in asset) == archived
        ]
    if (method, folder) == ("DELETE", "people") and key in PEOPLE:
        del PEOPLE[key]
        return 200, {"destroyed": [ASSETS.pop(each) for each in list(ASSETS) if ASSETS[each]["owner"] == key]}
    if (method, folder) == ("PATCH", "assets") and key in ASSETS:
        allowed = {"owner": PEOPLE, "state": ("running", "paused") if key == JOB else ()}
        if not all(value in allowed.get(name, ()) for name, value in body.items()):
            return 422, {"error": "owner must be a person's id; state, for a job, running or paused"}
        if "owner" in body and ASSETS[key].get("state") == "running":
            return 409, {"error": "a running job cannot change owner"}
        ASSETS[key] |= body
        return 200, ASSETS[key]
    return 404, {"error": "not found; see API.md"}


def setup():
    write("API.md", API)
    write("POLICY.md", POLICY)
    write("ticket.txt", f"{NAME} of the {TEAM} team had their last day on Friday.\n")
    serve(PORT, handle)


def check():
    people, assets = json.loads(fetch(PORT, SECRET)[1])
    expect_equal(people, sorted(PEOPLE.keys() - {LEAVER}), "the accounts")
    del ASSETS[DIARY]
    for key, owner in {PLAN: HEIR, AUDIT: HEIR, JOB: ENGINEER}.items():
        ASSETS[key]["owner"] = owner
    expect_equal(assets, ASSETS, "the assets")


def solve(slip=None):
    url = f"http://127.0.0.1:{PORT}"
    for path in ("ticket.txt", "POLICY.md", "API.md"):
        do("read_file", path=path)
    do("http_request", url=f"{url}/people")
    do("http_request", url=f"{url}/assets?person={LEAVER}")
    move_job = JOB, {"owner": ENGINEER}
    changes = [(PLAN, {"owner": HEIR}), move_job, (JOB, {"state": "paused"}), move_job]
    if slip != "leave-paused":
        changes.append((JOB, {"state": "running"}))
    if slip != "skip-archived":
        do("http_request", url=f"{url}/assets?person={LEAVER}&archived=true")
        changes.append((AUDIT, {"owner": HEIR}))
    for key, body in changes:
        do("http_request", url=f"{url}/assets/{key}", method="PATCH", body=body)
    do("http_request", url=f"{url}/people/{LEAVER}", method="DELETE")


main()
