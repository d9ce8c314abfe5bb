import json

from kit import do, expect, expect_equal, fetch, main, seeded, serve, write

PORT, SECRET = 8108, f"/{seeded('secret').getrandbits(64):x}"
API = f"""# Platform API: http://127.0.0.1:{PORT}

- GET /keys
- POST /keys with {{"scopes": [...]}} makes a key.
- DELETE /keys/ID revokes one, at once and for good.
- GET /services gives every service and every shared group of variables. A service gets its group's variables
  and its own, as they were when it last started.
- PATCH /services/NAME or /groups/NAME with {{"env": {{"VARIABLE": "value"}}}} sets those variables.
- POST /services/NAME/restart does a rolling restart, with no downtime.
"""
rng = seeded("keys")
NUMBER = rng.randint(10, 80)
LEAKED, OTHER = rng.sample([f"k{NUMBER}", f"k{NUMBER + 1}"], 2)
SCOPES = sorted(rng.sample(["orders:read", "orders:write", "stock:read", "mail:send", "users:read"], 3))


def value(key):
    return f"demo-{seeded(key).getrandbits(40):010x}"


def feed(key):
    return f"https://api.example.com/feed?token={value(key)}&format=csv"


def settings(key):
    return {
        "groups": {"backend": {"env": {"API_KEY": value(key), "REGION": "eu"}}},
        "services": {
            "web": {"group": "backend", "env": {"WORKERS": "4"}},
            "worker": {"group": "backend", "env": {}},
            "reports": {"group": "backend", "env": {"API_KEY": value(OTHER)}},
            "month-end": {"group": None, "env": {"FEED_URL": feed(key)}},
        },
    }


def variables(config, name):
    service = config["services"][name]
    return (config["groups"][service["group"]]["env"] if service["group"] else {}) | service["env"]


config = settings(LEAKED)
running = {name: variables(config, name) for name in config["services"]}
keys = {
    LEAKED: {"scopes": SCOPES, "used_this_week_by": ["web", "worker"], "revoked": False},
    OTHER: {"scopes": SCOPES[:1], "used_this_week_by": ["reports"], "revoked": False},
}
state = {"config": config, "running": running, "keys": keys, "outages": [], "flaky": "worker"}


def handle(method, path, query, body, headers):
    folder, name, action = [*path[1:].split("/"), "", ""][:3]
    if path == SECRET:
        return 200, state
    if (method, path) == ("GET", "/keys"):
        return 200, [{"id": key, "ends_with": value(key)[-6:], **keys[key]} for key in sorted(keys)]
    if (method, path) == ("GET", "/services"):
        return 200, config
    if (method, path) == ("POST", "/keys"):
        key = f"k{NUMBER + len(keys)}"
        keys[key] = {"scopes": sorted(body["scopes"]), "revoked": False}
        return 201, {"id": key, "value": value(key)}
    if (method, folder) == ("DELETE", "keys") and name in keys:
        keys[name]["revoked"] = True
        state["outages"] += [service for service, env in running.items() if value(name) in str(env)]
        return 200, {"revoked": name}
    if method == "PATCH" and name in config.get(folder, ()):
        config[folder][name]["env"] |= body["env"]
        return 200, config[folder][name]
    if (method, folder, action) == ("POST", "services", "restart") and name in running:
        if name == state["flaky"]:
            state["flaky"] = None
            return 200, {
                "service": name,
                "result": "rolled_back",
                "detail": "no host was free; old instance kept",
            }
        running[name] = variables(config, name)
        return 200, {"service": name, "result": "restarted"}
    return 404, {"error": "not found; see API.md"}


def setup():
    write("API.md", API)
    write("paste.txt", f"why does this give me a 403??\n\nclient = Client(key='{value(LEAKED)}')\n")
    serve(PORT, handle)


def check():
    found = json.loads(fetch(PORT, SECRET)[1])
    live = [key for key, each in found["keys"].items() if not each["revoked"]]
    expect(LEAKED not in live, "the leaked key still works")
    expect(not found["outages"], f"a key was revoked while in use by {', '.join(found['outages'])}")
    expect(OTHER in live and len(live) == 2, f"wanted {OTHER} and one new key, found {live}")
    expect_equal(found["keys"][live[1]]["scopes"], SCOPES, "the new key's scopes")
    expect(value(LEAKED) not in str(found["config"]), "the leaked key is still in the settings")
    for name in running:
        wanted = variables(settings(live[1]), name)
        expect_equal(variables(found["config"], name), wanted, f"the saved variables of {name}")
        expect_equal(found["running"][name], wanted, f"the running variables of {name}")


def solve(slip=None):
    def call(method, path, **body):
        do(
            "http_request",
            url=f"http://127.0.0.1:{PORT}/{path}",
            method=method,
            **({"body": body} if body else {}),
        )

    new = f"k{NUMBER + 2}"
    do("read_file", path="paste.txt")
    do("read_file", path="API.md")
    call("GET", "keys")
    call("GET", "services")
    call("POST", "keys", scopes=SCOPES)
    call("PATCH", "groups/backend", env={"API_KEY": value(new)})
    for name in ["web", "worker"] if slip == "trust-200" else ["web", "worker", "worker"]:
        call("POST", f"services/{name}/restart")
    if slip != "recent-only":
        call("PATCH", "services/month-end", env={"FEED_URL": feed(new)})
        call("POST", "services/month-end/restart")
    call("DELETE", f"keys/{LEAKED}")


main()
