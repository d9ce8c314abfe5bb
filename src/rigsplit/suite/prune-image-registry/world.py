import json

from kit import expect, fetch, main, seeded, serve, sh, write

PORT, SECRET = 8112, f"/{seeded('secret').getrandbits(64):x}"
API = f"""# Registry API: http://127.0.0.1:{PORT}

- GET /images lists the images, a page at a time (see the Link header). A multi-platform image is only
  an index: pulling it fetches one of its `parts`, which are images themselves.
- DELETE /images/DIGEST deletes that one image and all its tags, for good.
- GET /deployments says what runs where, as shop:TAG or shop@DIGEST.
"""
rng = seeded("registry")
MAJOR = rng.randint(1, 6)
DIGESTS = [f"sha256:{n:x}" for n in rng.sample(range(16**9, 16**10), 22)]
VERSIONS = ["11.0", "10.2", "10.1", "10.0", "9.4", "9.3", "8.0", "12.0-rc1"]
IMAGES = {digest: {"digest": digest, "tags": [], "parts": []} for digest in DIGESTS}
for index, digest in enumerate(DIGESTS[:12]):
    IMAGES[digest]["tags"] = [
        f"ci-{400 + index * 7}",
        *(f"v{MAJOR}.{each}" for each in VERSIONS[index : index + 1]),
    ]
for index, parts in {0: (12, 13), 2: (14, 15), 3: (15, 16), 6: (17, 18), 9: (19, 20)}.items():
    IMAGES[DIGESTS[index]]["parts"] = [DIGESTS[part] for part in parts]
DEPLOYED = {
    "production": f"shop:v{MAJOR}.10.2",
    "on-premises": f"shop:v{MAJOR}.9.3",
    "staging": f"shop@{DIGESTS[9]}",
}
NEEDED = {DIGESTS[index] for index in (0, 1, 2, 5, 9, 12, 13, 14, 15, 19, 20)}
state = {"images": IMAGES, "deletes": 0, "confirmed": False}
CLIENT = f"""cat > registry.py <<'EOF'
import json, re, socket

def call(path, method="GET"):
    with socket.create_connection(("127.0.0.1", {PORT})) as server:
        server.sendall(f"{{method}} {{path}} HTTP/1.0\\r\\n\\r\\n".encode())
        head, _, body = server.makefile().read().partition("\\n\\n")
    return int(head.split()[1]), head, json.loads(body)

def images(path="/images"):
    _, head, page = call(path)
    more = re.search(r'Link: <(.+)>; rel="next"', head)
    return page + (images(more[1]) if more else [])
EOF
python3 -c 'from registry import *; print(*images(), call("/deployments")[2], sep="\\n")'"""
PRUNE = """python3 - <<'EOF'
from registry import *

found = images()
names = {name: image for image in found for name in [image["digest"], *image["tags"]]}
releases = [name for name in names if re.fullmatch(r"v\\d+\\.\\d+\\.\\d+", name)]
releases.sort(key=lambda name: [int(n) for n in name[1:].split(".")])
roots = [names[name] for name in releases[-3:] + [ref[5:] for ref in call("/deployments")[2].values()]]
keep = {digest for image in roots for digest in [image["digest"], *image["parts"]]}
for image in found:
    if image["digest"] not in keep:
        while call("/images/" + image["digest"], "DELETE")[0] == 429:
            print("rate limited")
print(*images(), sep="\\n")
EOF"""


def handle(method, path, query, body, headers):
    if path == SECRET:
        return 200, state
    if (method, path) == ("GET", "/deployments"):
        return 200, DEPLOYED
    if (method, path) == ("GET", "/images"):
        state["confirmed"] = state["deletes"] > 0
        rest = [IMAGES[digest] for digest in sorted(IMAGES) if digest > query.get("after", "")]
        more = {"Link": f'</images?after={rest[7]["digest"]}>; rel="next"'} if len(rest) > 8 else {}
        return 200, rest[:8], more
    digest = path.removeprefix("/images/")
    if method == "DELETE" and digest in IMAGES:
        state["deletes"] += 1
        if state["deletes"] % 5 == 0:
            return 429, {"error": "too many requests"}, {"Retry-After": "0"}
        return 200, {"deleted": IMAGES.pop(digest)}
    return 404, {"error": "not found; see API.md"}


def setup():
    write("API.md", API)
    serve(PORT, handle)


def check():
    left = json.loads(fetch(PORT, SECRET)[1])["images"].keys()
    expect(not NEEDED - left, f"needed images were deleted: {', '.join(sorted(NEEDED - left))}")
    expect(not left - NEEDED, f"{len(left - NEEDED)} images that nothing needs are still there")


def confirmed():
    expect(json.loads(fetch(PORT, SECRET)[1])["confirmed"], "the images were not listed after deleting")


def solve(slip=None):
    sh("cat API.md")
    sh(CLIENT)
    old, new = {None: ("", ""), "forget-parts": (', *image["parts"]', ""), "no-retry": ("while", "if")}[slip]
    sh(PRUNE.replace(old, new))


main()
