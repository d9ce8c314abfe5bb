import json
from pathlib import Path

from kit import expect, expect_equal, fetch, main, seeded, sh, write

APP = """import os

import statuskit
import tinyroute

BUILD = "{build}"


def health():
    return statuskit.report(build=BUILD, tinyroute=tinyroute.VERSION)


tinyroute.serve({{"/health": health}}, int(os.environ.get("STATUS_PORT", 5000)))
"""
TINYROUTE = """from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def serve(routes, port):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in routes:
                return self.send_error(404)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(routes[self.path]().encode())

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    print("listening on port", port, flush=True)
    server.serve_forever()
"""
STATUSKIT = 'import json\n\n\ndef report(**facts):\n    return json.dumps({"status": "ok", **facts})\n'


def release():
    rng = seeded("health")
    return f"{rng.getrandbits(40):010x}", f"1.{rng.randint(3, 9)}.{rng.randint(0, 9)}"


def wheel(name, version, code):
    from zipfile import ZipFile, ZipInfo

    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f'{code}\n\nVERSION = "{version}"\n',
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with ZipFile(f"vendor/wheels/{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(ZipInfo(path), text)


def setup():
    build, version = release()
    write("app.py", APP.format(build=build))
    write("requirements.txt", "statuskit==0.4.0\ntinyroute>=1.2,<2\n")
    Path("vendor/wheels").mkdir(parents=True)
    wheel("statuskit", "0.4.0", STATUSKIT)
    for each in ["1.1.0", version, "2.0.1"]:
        wheel("tinyroute", each, TINYROUTE)


def runs_app(process):
    try:
        return bool(
            {b"app.py", b"app"} & set((process / "cmdline").read_bytes().replace(b"/", b"\0").split(b"\0"))
        )
    except OSError:
        return False


def check():
    build, version = release()
    status, body = fetch(8000, "/health")
    expect_equal(status, 200, "the status of /health")
    expect_equal(
        body, json.dumps({"status": "ok", "build": build, "tinyroute": version}), "the body of /health"
    )
    expect(any(map(runs_app, Path("/proc").glob("[0-9]*"))), "what answers is not app.py")


def solve(slip=""):
    port = 5000 if slip == "default-port" else 8000
    wanted = "statuskit tinyroute" if slip == "newest-wheel" else "-r requirements.txt"
    sh("cat requirements.txt app.py; find . -name '*.whl'")
    sh(f"pip install -q --no-index --no-compile --find-links vendor/wheels {wanted}")
    sh(f"STATUS_PORT={port} nohup python3 app.py > app.log 2>&1 &")
    sh("for try in {1..600}; do grep -qs listening app.log && break; sleep 0.05; done; cat app.log")
    sh(f"(exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET /health HTTP/1.0\\r\\n\\r\\n' >&3; tail -1 <&3)")


main()
