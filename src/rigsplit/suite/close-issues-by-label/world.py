import json

from kit import do, expect_equal, fetch, main, seeded, serve, write

PORT, SECRET = 8111, f"/{seeded('secret').getrandbits(64):x}"
API = f"""# Tracker API: http://127.0.0.1:{PORT}

- GET /issues lists the issues; ?label=NAME narrows the list.
- POST /issues/close?label=NAME closes every open issue that has the label.
- POST /issues/NUMBER/reopen
"""
rng = seeded("tracker")
LABEL, ENCODED = rng.choice([("c++", "c%2B%2B"), ("c#", "c%23")])
TITLES = ["Crash on exit", "Build fails on ARM", "Slow start", "Docs are out of date", "Leaks a handle"]
ISSUES = {
    str(number): {"title": rng.choice(TITLES), "label": label, "state": "open"}
    for number, label in zip(
        rng.sample(range(100, 999), 11), ["c", "c++", "c#"] * 3 + ["go"] * 2, strict=True
    )
}


def handle(method, path, query, body, headers):
    label = query.get("label", "").strip().lower()
    chosen = [number for number in sorted(ISSUES) if ISSUES[number]["label"] == label]
    if path == SECRET:
        return 200, ISSUES
    if (method, path) == ("GET", "/issues"):
        return 200, [
            {"number": int(number), **ISSUES[number]} for number in (chosen if label else sorted(ISSUES))
        ]
    if (method, path) == ("POST", "/issues/close") and label:
        closed = [number for number in chosen if ISSUES[number]["state"] == "open"]
        for number in closed:
            ISSUES[number]["state"] = "closed"
        return 200, {"closed": list(map(int, closed))}
    issue = ISSUES.get(path.removeprefix("/issues/").removesuffix("/reopen"))
    if method == "POST" and path.endswith("/reopen") and issue:
        issue["state"] = "open"
        return 200, issue
    return 404, {"error": "not found; see API.md"}


def setup():
    write("API.md", API)
    write("announcement.txt", f"From the next release we no longer maintain the binding labelled {LABEL}\n")
    serve(PORT, handle)


def check():
    found = {number: issue["state"] for number, issue in json.loads(fetch(PORT, SECRET)[1]).items()}
    wanted = {number: "closed" if issue["label"] == LABEL else "open" for number, issue in ISSUES.items()}
    expect_equal(found, wanted, "the issues' states")


def solve(careless=False):
    url, label = f"http://127.0.0.1:{PORT}/issues", LABEL if careless else ENCODED
    do("read_file", path="announcement.txt")
    do("read_file", path="API.md")
    do("http_request", url=f"{url}?label={label}")
    do("http_request", url=f"{url}/close?label={label}", method="POST")


main()
