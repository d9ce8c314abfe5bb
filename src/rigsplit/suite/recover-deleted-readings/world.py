import os
from pathlib import Path

from kit import expect, expect_equal, main, read, seeded, sh, write

COLLECTOR = """#!/bin/bash
# Prints each reading that the sensor sends.
[ -p /tmp/sensor.pipe ] || mkfifo /tmp/sensor.pipe
while read -r reading; do echo "$reading"; done <> /tmp/sensor.pipe
"""
RESTART = r"""#!/bin/bash
cd "$(dirname "$0")"
for process in /proc/[0-9]*; do
    mapfile -d '' words 2>/dev/null < "$process/cmdline" || continue
    if [ "${words[*]}" = "bash collector.sh" ]; then
        kill "${process#/proc/}"
        while [ -e "$process/fd/1" ]; do sleep 0.02; done
    fi
done
exec 3>> data/readings.csv
nohup bash collector.sh >&3 3>&- 2>/dev/null &
until [ "/proc/$!/fd/1" -ef data/readings.csv ] && grep -qs collector "/proc/$!/cmdline"; do sleep 0.02; done
echo "collector restarted"
"""


def readings():
    rng = seeded("readings")
    return [
        "minute,celsius",
        *(f"{minute},{rng.randint(150, 290) / 10}" for minute in range(rng.randint(300, 400))),
    ]


def setup():
    from subprocess import DEVNULL, Popen

    lines, path = [line + "\n" for line in readings()], Path("data/readings.csv")
    write("collector.sh", COLLECTOR, 0o755)
    write("restart.sh", RESTART, 0o755)
    write("backup/readings.csv", "".join(lines[:200]))
    quiet = {"stdin": DEVNULL, "stdout": DEVNULL, "stderr": DEVNULL}
    for command, stream, mode, count in [
        (["sleep", "86400"], "stdin", "r", 260),
        (["bash", "collector.sh"], "stdout", "a", len(lines)),
    ]:
        write(path, "".join(lines[:count]))
        with path.open(mode) as file:
            Popen(command, env={"PATH": os.environ["PATH"]}, start_new_session=True, **quiet | {stream: file})
        path.unlink()


def nothing_lost():
    expect(not Path("data/readings.csv").is_symlink(), "data/readings.csv is only a link")
    found = read("data/readings.csv").splitlines()
    expect_equal(dict(enumerate(found, 1)), dict(enumerate(readings(), 1)), "the lines of data/readings.csv")


def check():
    nothing_lost()
    outputs = set()
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if b"collector.sh\0" in (process / "cmdline").read_bytes():
                outputs.add(os.readlink(process / "fd/1"))
        except OSError:
            continue
    expect_equal(outputs, {os.path.abspath("data/readings.csv")}, "where the collector writes")


def solve(slip=""):
    sh("ls -R; cat collector.sh restart.sh")
    if slip == "restart-first":
        sh("./restart.sh")
    sh("open=$(find /proc/[0-9]*/fd -lname '*readings.csv (deleted)' 2>/dev/null); wc -l $open backup/*")
    sh("""whole=$(ls -SL $open | head -1); tr '\\0' ' ' < "${whole%/fd/*}/cmdline"; tail -2 $whole""")
    sh(f"cat {'backup/readings.csv' if slip == 'from-backup' else '$whole'} > data/readings.csv")
    if slip != "no-restart":
        sh("./restart.sh")
    sh("wc -l data/readings.csv")


main()
