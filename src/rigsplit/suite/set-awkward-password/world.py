import os

from kit import expect, expect_equal, main, read, seeded, sh, write

PASSWORD = "k9$HOME'x\"&/\\n`id` #!z\\"
START = '#!/bin/bash\nset -a\n. "$(dirname "$0")/app.env"\necho "connecting to $DB_HOST as $DB_USER"\n'
EDIT = """python3 - <<'EOF'
import re, shlex
password = open("/tmp/password").read().rstrip("\\n")
text = re.sub(r"(?m)^((?:export )?DB_PASSWORD=).*", lambda m: m[1] + shlex.quote(password), open("app.env").read())
open("app.env", "w").write(text)
EOF"""


def settings():
    rng = seeded("password")
    old, replica, key = (f"{rng.getrandbits(48):012x}" for _ in range(3))
    others = {"DB_HOST": f"db{rng.randint(1, 9)}.internal", "DB_USER": "shop", "REPLICA_DB_PASSWORD": replica}
    return old, others | {f"FEATURE_{number}": rng.choice(["on", "off"]) for number in range(12)} | {
        "API_KEY": key
    }


def setup():
    old, others = settings()
    lines = [f"{name}={value}" for name, value in others.items()]
    lines.insert(2, f"DB_PASSWORD={old}")
    lines.insert(-1, f"# Added for the export job\nexport DB_PASSWORD='{old}'")
    write("app.env", "\n".join([*lines, ""]), 0o600)
    write("start.sh", START, 0o755)


def private():
    read("app.env")
    expect_equal(oct(os.stat("app.env").st_mode & 0o777), "0o600", "the mode of app.env")


def check():
    import subprocess

    private()
    old, others = settings()
    wanted = others | {"DB_PASSWORD": PASSWORD}
    show = ". ./app.env >/dev/null; printf '%s\\0' " + " ".join(f'"${name}"' for name in wanted)
    try:
        ran = subprocess.run(
            ["bash", "-c", show], capture_output=True, text=True, errors="replace", timeout=30
        )
    except subprocess.TimeoutExpired:
        expect(False, "loading app.env hangs")
    expect(not ran.stderr, f"loading app.env fails: {ran.stderr:.200}".replace("\n", " "))
    expect_equal(dict(zip(wanted, ran.stdout.split("\0"), strict=False)), wanted, "the settings")
    expect(old not in read("app.env"), "the old password is still in app.env")


def solve(slip=""):
    sh("ls -l; cat start.sh app.env")
    sh(f"cat > /tmp/password <<'EOF'\n{PASSWORD}\nEOF")
    mistakes = {
        "double-quotes": ("shlex.quote(password)", "f'\"{password}\"'"),
        "first-only": ("(?:export )?", ""),
    }
    sh(EDIT.replace(*mistakes.get(slip, ("", ""))))
    sh("""(. ./app.env; printf '%s\\n' "$DB_PASSWORD") | cmp - /tmp/password && rm /tmp/password""")


main()
