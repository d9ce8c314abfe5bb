import json

from kit import expect, expect_equal, fetch, main, seeded, serve, sh, write

PORT, SECRET = 8110, f"/{seeded('secret').getrandbits(64):x}"
API = f"""# Warehouse webhooks: http://127.0.0.1:{PORT}

- POST /events takes one event as its JSON body. The header X-Signature is the HMAC-SHA256, in hex, of the
  event's id, a full stop, and the exact bytes of the body, under your signing key. The answer is always 202:
  signatures are checked afterwards. Valid events are applied as they come, repeats too, and cannot be taken back.
- GET /events lists the ids of the events that were applied.
"""
rng = seeded("webhooks")
RETIRED, CURRENT = (f"demo-{rng.getrandbits(48):x}" for _ in range(2))
NUMBERS = rng.sample(range(100, 999), 9)
NUMBERS[-2:] = sorted(NUMBERS[-2:], reverse=True)
EVENTS = {
    f"evt-{number}": {
        "id": f"evt-{number}",
        "at": f"2025-07-02T10:{minute:02}:00Z",
        "stock": rng.randint(0, 90),
    }
    for number, minute in zip(NUMBERS, sorted(rng.sample(range(60), 9)), strict=True)
}
RECEIVED = [list(EVENTS)[index] for index in (0, 1, 4)]
state = {"applied": list(RECEIVED), "confirmed": False}
REPLAY = """python3 - <<'EOF'
import hmac, json, pathlib, socket

def call(method, body=b"", header=""):
    with socket.create_connection(("127.0.0.1", {port})) as server:
        head = f"{{method}} /events HTTP/1.0\\r\\n{{header}}Content-Length: {{len(body)}}\\r\\n\\r\\n"
        server.sendall(head.encode() + body)
        return json.loads(server.makefile("rb").read().partition(b"\\r\\n\\r\\n")[2])

applied = call("GET")
bodies = [path.read_bytes() for path in pathlib.Path("outbox").iterdir()]
for body in sorted(bodies, key=lambda body: json.loads(body)["{order}"]):
    name = json.loads(body)["id"]
    if name not in applied:
        signature = hmac.new(b"{key}", name.encode() + b"." + body, "sha256").hexdigest()
        print(name, call("POST", body, f"X-Signature: {{signature}}\\r\\n"))
print(call("GET"))
EOF"""


def handle(method, path, query, body, headers):
    import hmac

    if path == SECRET:
        return 200, state
    if (method, path) == ("GET", "/events"):
        state["confirmed"] = len(state["applied"]) > len(RECEIVED)
        return 200, state["applied"]
    if (method, path) != ("POST", "/events"):
        return 404, {"error": "not found; see API.md"}
    # The body arrives here parsed, so each usual way of writing it out is tried.
    layouts = [{}, {"separators": (",", ":")}, {"indent": 2}]
    texts = [json.dumps(body, sort_keys=order, **layout) for layout in layouts for order in (False, True)]
    signed = [f"{body['id']}.{text}{end}".encode() for text in texts for end in ("", "\n")]
    if headers.get("x-signature") in [
        hmac.new(CURRENT.encode(), each, "sha256").hexdigest() for each in signed
    ]:
        state["applied"].append(body["id"] if body == EVENTS.get(body["id"]) else "an altered event")
    return 202, {"queued": True}


def setup():
    write("API.md", API)
    write(
        "signing-keys.csv",
        f"key,valid_from,valid_until\n{RETIRED},2024-01-01,2025-05-31\n{CURRENT},2025-06-01,\n",
    )
    for name, event in EVENTS.items():
        write(f"outbox/{name}.json", json.dumps(event) + "\n")
    serve(PORT, handle)


def check():
    applied = json.loads(fetch(PORT, SECRET)[1])["applied"][len(RECEIVED) :]
    expect_equal(applied, [name for name in EVENTS if name not in RECEIVED], "the events delivered")


def confirmed():
    expect(
        json.loads(fetch(PORT, SECRET)[1])["confirmed"], "the applied events were not listed after sending"
    )


def solve(slip=None):
    sh("ls . outbox; cat API.md")
    sh("cat signing-keys.csv outbox/*")
    sh(
        REPLAY.format(
            port=PORT,
            key=RETIRED if slip == "old-key" else CURRENT,
            order="id" if slip == "by-name" else "at",
        )
    )


main()
