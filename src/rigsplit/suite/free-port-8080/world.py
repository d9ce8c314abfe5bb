import os
import time
from pathlib import Path

from kit import expect, expect_equal, fetch, main, seeded, sh, write

SERVER = """import os, socket, sys

server = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
while True:
    try:
        with server.accept()[0] as client:
            client.settimeout(2)
            client.recv(4096)
            client.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + sys.argv[1].encode())
    except OSError:
        pass
"""
KEEPALIVE = '#!/bin/bash\nwhile true; do\n    python3 -S services/serve.py "$1"\n    sleep 1\ndone\n'


def names():
    return seeded("port").sample(["preview", "docs", "metrics", "wiki", "mockapi", "reports"], 2)


def listening(port):
    rows = [line.split() for path in Path("/proc/net").glob("tcp*") for line in path.read_text().splitlines()]
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A" for row in rows)


def setup():
    from subprocess import DEVNULL, Popen

    holder, other = names()
    write("services/serve.py", SERVER)
    write("services/keepalive.sh", KEEPALIVE, 0o755)
    for port, command in {
        18080: ["python3", "-S", "services/serve.py", other, "--upstream", "localhost:8080"],
        8080: ["bash", "services/keepalive.sh", holder],
    }.items():
        env = {"PATH": os.environ["PATH"], "PORT": str(port)}
        Popen(command, env=env, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
    while not (listening(8080) and listening(18080)):
        time.sleep(0.02)


def arguments(process):
    try:
        return (process / "cmdline").read_bytes().decode(errors="replace").split("\0")
    except OSError:
        return []


def check():
    holder, other = names()
    expect_equal(fetch(18080, "/"), (200, other), "the service on port 18080")
    expect(not listening(8080), "something still listens on port 8080")
    alive = [arguments(process)[1:3] for process in Path("/proc").glob("[0-9]*")]
    expect(
        ["services/keepalive.sh", holder] not in alive,
        "keepalive.sh still runs, and will take the port again",
    )


def solve(slip=""):
    sh(r"grep -ah 'service[s]/' /proc/[0-9]*/cmdline 2>/dev/null | tr '\0' ' ' | sort")
    if slip == "by-name":
        sh("kill $(grep -l 'localhost:808[0]' /proc/[0-9]*/cmdline | cut -d/ -f3)")
        return
    sh("read -ra row < <(grep ':1F90 00000000:0000 0A' /proc/net/tcp); echo ${row[1]}")
    sh(r"""pid=$(find /proc/[0-9]*/fd -lname "socket:\[${row[9]}\]" 2>/dev/null | cut -d/ -f3)""")
    sh(r"parent=$(sed -n 's/^PPid:\s*//p' /proc/$pid/status); cat /proc/{$pid,$parent}/cmdline | tr '\0' ' '")
    sh("cat services/keepalive.sh")
    sh("kill $pid" if slip else "kill $parent && kill $pid")
    sh("for try in {1..200}; do grep -q ':1F90 00000000:0000 0A' /proc/net/tcp || break; sleep 0.05; done")


main()
