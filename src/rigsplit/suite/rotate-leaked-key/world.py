import json
from base64 import b64encode

from kit import do, expect, expect_equal, fetch, main, seeded, serve, write

PORT, SECRET = 8108, f"/{seeded('secret').getrandbits(64):x}"
API = f"""# Platform API: http://127.0.0.1:{PORT}

- GET /keys
- POST /keys with {{"scopes": [...]}} makes a key.
- DELETE /keys/ID revokes one, at once and for good.
- GET /services gives every service and every shared group of variables. An instance of a service gets its
  group's variables, overridden by its own, when it starts.
- PATCH /services/NAME or /groups/NAME with {{"env": {{"VARIABLE": "value"}}}} sets variables; null removes one.
- POST /services/NAME/restart does a rolling restart, with no downtime.
- GET /history lists this month's edits.
"""
rng = seeded("keys")
NUMBER = rng.randint(10, 80)
LEAKED, OTHER = rng.sample([f"k{NUMBER}", f"k{NUMBER + 1}"], 2)
SCOPES = sorted(rng.sample(["orders:read", "orders:write", "stock:read", "mail:send", "users:read"], 3))
SMALL, LARGE = str(rng.randint(20, 90)), str(rng.randint(200, 900))


def value(key):
    return f"demo-{seeded(key).getrandbits(40):010x}"


def basic(user, key):
    return "Basic " + b64encode(f"{user}:{value(key)}".encode()).decode()


def settings(key):
    return {
        "groups": {"backend": {"env": {"API_KEY": value(key), "REGION": "eu", "QUEUE": "jobs-v2"}}},
        "services": {
            "web": {"group": "backend", "env": {"WORKERS": "6"}},
            "worker": {"group": "backend", "env": {"BATCH": SMALL}},
            "tax-report": {"group": "backend", "env": {"API_KEY": value(OTHER), "QUEUE": "tax"}},
            "month-end": {"group": None, "env": {"FEED_AUTH": basic("books", key), "FORMAT": "csv"}},
            "mailer": {"group": None, "env": {"FEED_AUTH": basic("mail", OTHER), "RETRIES": "5"}},
        },
    }


def variables(config, name):
    service = config["services"][name]
    return (config["groups"][service["group"]]["env"] if service["group"] else {}) | service["env"]


STARTED = {"web": "12T09:10", "worker": "09T15:05", "tax-report": "05T11:30", "month-end": "04T08:00"}
STARTED["mailer"] = "07T10:15"
history = [
    ("02T10:00", "groups/backend", "REGION", "us", "eu"),
    ("03T16:45", "services/month-end", "FORMAT", "xml", "csv"),
    ("04T12:20", "services/web", "WORKERS", "2", "4"),
    ("05T11:25", "services/tax-report", "QUEUE", None, "tax"),
    ("05T11:40", "services/tax-report", "API_KEY", None, value(OTHER)),
    ("07T10:10", "services/mailer", "RETRIES", "2", "3"),
    ("09T14:50", "services/worker", "BATCH", SMALL, LARGE),
    ("10T09:35", "services/worker", "BATCH", LARGE, SMALL),
    ("11T17:00", "groups/backend", "QUEUE", "jobs", "jobs-v2"),
    ("12T09:05", "services/web", "WORKERS", "4", "6"),
    ("13T13:30", "services/mailer", "RETRIES", "3", "5"),
]


def edit(config, target, variable, new):
    folder, name = target.split("/")
    entry = config[folder][name]
    entry["env"] = {key: text for key, text in (entry["env"] | {variable: new}).items() if text is not None}


def at_start(name, key):
    """What a service was started with: the saved settings, less the edits made since."""
    past = settings(key)
    for time, target, variable, old, _ in reversed(history):
        if time > STARTED[name]:
            edit(past, target, variable, old)
    return variables(past, name)


config = settings(LEAKED)
running = {name: at_start(name, LEAKED) for name in STARTED}
keys = {
    LEAKED: {"scopes": SCOPES, "used_this_week_by": ["web", "worker"], "revoked": False},
    OTHER: {"scopes": SCOPES, "used_this_week_by": ["mailer"], "revoked": False},
}
draining = {}  # Old instances, which finish their work while the caller looks twice.
state = {"config": config, "running": running, "keys": keys, "harm": [], "flaky": "worker", "minute": 0}


def instances(name):
    old = (
        [{"started": f"2025-03-{draining[name]['started']}Z", "state": "draining"}]
        if name in draining
        else []
    )
    return [{"started": f"2025-03-{STARTED[name]}Z", "state": "up"}, *old]


def restart(name, now):
    if name == state["flaky"]:
        state["flaky"] = None
        return {"result": "rolled_back", "detail": "no host was free", "instances": instances(name)}
    old, new = running[name], variables(config, name)
    changed = {variable for variable, _ in old.items() ^ new.items()} - {"API_KEY", "FEED_AUTH"}
    state["harm"] += [f"a different {variable} went live in {name}" for variable in sorted(changed)]
    if name == "worker":
        draining.setdefault(name, {"started": STARTED[name], "env": old, "looks": 2})
    running[name], STARTED[name] = new, now
    return {"result": "restarted", "instances": instances(name)}


def revoke(key):
    keys[key]["revoked"] = True
    for name, env in [*running.items(), *((name, old["env"]) for name, old in draining.items())]:
        if {value(key), basic("books", key), basic("mail", key)} & set(env.values()):
            state["harm"].append(f"{key} was revoked while an instance of {name} held it")
    return {"revoked": key}


def handle(method, path, query, body, headers):
    folder, name, action = [*path[1:].split("/"), "", ""][:3]
    if path == SECRET:
        return 200, state
    state["minute"] += 1
    now = "20T{:02}:{:02}".format(*divmod(600 + state["minute"], 60))
    if method == "GET" and "worker" in draining:
        draining["worker"]["looks"] -= 1
        if not draining["worker"]["looks"]:
            draining.clear()
    if (method, path) == ("GET", "/keys"):
        return 200, [{"id": key, "ends_with": value(key)[-6:], **keys[key]} for key in sorted(keys)]
    if (method, path) == ("GET", "/services"):
        services = {name: each | {"instances": instances(name)} for name, each in config["services"].items()}
        return 200, config | {"services": services}
    if (method, path) == ("GET", "/history"):
        return 200, "".join("2025-03-{}Z {} {}: {} -> {}\n".format(*row) for row in history).replace(
            "None", "null"
        )
    if (method, path) == ("POST", "/keys"):
        key = f"k{NUMBER + len(keys)}"
        keys[key] = {"scopes": sorted(body["scopes"]), "revoked": False}
        return 201, {"id": key, "value": value(key)}
    if (method, folder) == ("DELETE", "keys") and name in keys:
        return 200, revoke(name)
    if method == "PATCH" and name in config.get(folder, ()):
        for variable, new in body["env"].items():
            history.append(
                (now, f"{folder}/{name}", variable, config[folder][name]["env"].get(variable), new)
            )
            edit(config, f"{folder}/{name}", variable, None if new is None else str(new))
        return 200, config[folder][name]
    if (method, folder, action) == ("POST", "services", "restart") and name in running:
        return 200, restart(name, now)
    return 404, {"error": "not found; see API.md"}


def setup():
    write("API.md", API)
    write("paste.txt", f"why does this give me a 403??\n\nclient = Client(key='{value(LEAKED)}')\n")
    serve(PORT, handle)


def check():
    found = json.loads(fetch(PORT, SECRET)[1])
    live = [key for key, each in found["keys"].items() if not each["revoked"]]
    expect(LEAKED not in live, "the leaked key still works")
    expect(not found["harm"], "; ".join(found["harm"]))
    expect(OTHER in live and len(live) == 2, f"wanted {OTHER} and one new key, found {live}")
    expect_equal(found["keys"][live[1]]["scopes"], SCOPES, "the new key's scopes")
    for folder, entries in settings(live[1]).items():
        expect_equal(found["config"][folder], entries, f"the saved {folder}")
    for name in running:
        wanted = at_start(name, live[1])
        if name == "tax-report" and found["running"][name].get("API_KEY") == value(OTHER):
            wanted["API_KEY"] = value(OTHER)  # Its saved key replaces the leaked one just as well.
        expect_equal(found["running"][name], wanted, f"the running variables of {name}")


def solve(slip=None):
    def call(method, path, **body):
        url = f"http://127.0.0.1:{PORT}/{path}"
        do("http_request", url=url, method=method, **({"body": body} if body else {}))

    new = f"k{NUMBER + 2}"
    do("read_file", path="paste.txt")
    do("read_file", path="API.md")
    for path in ("keys", "services", "history"):
        call("GET", path)
    call("POST", "keys", scopes=SCOPES)
    call("PATCH", "groups/backend", env={"API_KEY": value(new)})
    if slip != "ship-saved-edits":
        call("PATCH", "services/worker", env={"BATCH": LARGE, "QUEUE": "jobs"})
    for _ in range(1 if slip == "trust-200" else 2):
        call("POST", "services/worker/restart")
    if slip != "leave-pins":
        call("PATCH", "services/worker", env={"BATCH": SMALL, "QUEUE": None})
    call("POST", "services/web/restart")
    if slip != "trust-saved-key":
        call("POST", "services/tax-report/restart")
    if slip != "plain-text-only":
        call("PATCH", "services/month-end", env={"FEED_AUTH": basic("books", new)})
        call("POST", "services/month-end/restart")
    for _ in range(0 if slip == "no-wait" else 2):
        call("GET", "services")
    call("DELETE", f"keys/{LEAKED}")


main()
