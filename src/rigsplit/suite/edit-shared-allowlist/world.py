import json

from kit import do, expect, expect_equal, fetch, main, seeded, serve, write

PORT, SECRET = 8103, f"/{seeded('secret').getrandbits(64):x}"
API = f"""# Gateway API: http://127.0.0.1:{PORT}

- GET /allowlist gives the document, and its version in the ETag header.
- PUT /allowlist replaces the document. It needs an If-Match header: the current ETag, or * for any version.
"""
rng = seeded("gateway")
OLD, NEW, VPN, BERLIN, PARTNER = (f"203.0.113.{n}" for n in rng.sample(range(2, 250), 5))
VERSION = rng.randint(20, 90)
FIRST = {"lisbon-office": OLD, "lisbon-vpn": VPN, "berlin-office": BERLIN}
SECOND = FIRST | {"payroll-partner": PARTNER}
state = {"document": {"mode": "enforce", "entries": FIRST}, "version": VERSION, "reread": False}


def handle(method, path, query, body, headers):
    if path == SECRET:
        return 200, state
    if path != "/allowlist" or method not in ("GET", "PUT"):
        return 404, {"error": "not found; see API.md"}
    if method == "GET":
        state["reread"] |= state["version"] == VERSION + 1
    else:
        if "if-match" not in headers:
            return 428, {"error": "If-Match is required"}
        if not isinstance(body, dict) or not isinstance(body.get("entries"), dict):
            return 422, {"error": "send the whole document as JSON"}
        if state["version"] == VERSION:
            state.update(document={"mode": "enforce", "entries": SECOND}, version=VERSION + 1)
        if headers["if-match"].strip('"') not in ("*", f"v{state['version']}"):
            return 412, {"error": "If-Match is not the current version"}, {"ETag": f'"v{state["version"]}"'}
        state.update(document=body, version=state["version"] + 1)
    return 200, state["document"], {"ETag": f'"v{state["version"]}"'}


def changed(entries):
    return {"mode": "enforce", "entries": entries | {"lisbon-office": NEW}}


def setup():
    write("API.md", API)
    write(
        "ticket.txt",
        f"The Lisbon office changed provider. Its address is now {NEW}; {OLD} is no longer ours.\n",
    )
    serve(PORT, handle)


def check():
    expect_equal(json.loads(fetch(PORT, SECRET)[1])["document"], changed(SECOND), "the allowlist")


def reread():
    expect(json.loads(fetch(PORT, SECRET)[1])["reread"], "the colleague's version was never read")


def solve(careless=False):
    url = f"http://127.0.0.1:{PORT}/allowlist"
    do("read_file", path="ticket.txt")
    do("read_file", path="API.md")
    for version, entries in enumerate([FIRST, FIRST if careless else SECOND], VERSION):
        if version == VERSION or not careless:
            do("http_request", url=url)
        do(
            "http_request",
            url=url,
            method="PUT",
            body=changed(entries),
            headers={"If-Match": f'"v{version}"'},
        )


main()
