import json

from kit import expect, expect_equal, fetch, main, read, seeded, serve, sh, write

PORT, RUNS, BUILDS = 7070, 10, 240
CLIENT = rf"""#!/bin/bash
# Usage: rig BUILD_NUMBER. Flashes that build and runs the hardware tests. Exits 1 if any fails.
exec 3<>/dev/tcp/127.0.0.1/{PORT} || exit 2
printf 'GET /run/%s HTTP/1.0\r\n\r\n' "$1" >&3
IFS= read -r -d '' reply <&3
echo "${{reply#*$'\r\n\r\n'}}"
[[ $reply == "HTTP/1.0 200"* ]]
"""


def history():
    rng = seeded("bisect")
    hashes = [f"{number:07x}" for number in rng.sample(range(1 << 24, 1 << 28), BUILDS)]
    noisy = range(rng.randint(70, 110), rng.randint(125, 135))
    return hashes, noisy, rng.randint(140, BUILDS - 3), f"/{rng.getrandbits(64):x}"


def results(build, noisy, culprit):
    return {"boot": True, "radio_pairing": build not in noisy, "sleep_current": build < culprit}


def setup():
    hashes, noisy, culprit, secret = history()
    rng, tried = seeded("subjects"), []
    verbs, parts = (
        ["Tidy", "Speed up", "Rework", "Fix"],
        ["sleep timer", "radio", "bootloader", "LED driver", "ADC"],
    )
    lines = [
        f"{at} {commit} {rng.choice(verbs)} the {rng.choice(parts)}\n" for at, commit in enumerate(hashes, 1)
    ]
    write("builds.txt", "# build commit subject\n" + "".join(lines))
    write("rig", CLIENT, 0o755)

    def handle(method, path, query, body, headers):
        if path == secret:
            return 200, tried
        number = path.removeprefix("/run/")
        if not (number.isdecimal() and 1 <= int(number) <= BUILDS):
            return 404, "usage: rig BUILD_NUMBER (see builds.txt); no run was used"
        if len(tried) == RUNS:
            return 429, "no runs left today"
        tried.append(int(number))
        passed = results(int(number), noisy, culprit)
        report = "".join(f"{test}: {'ok' if ok else 'FAILED'}\n" for test, ok in passed.items())
        return 200 if all(passed.values()) else 500, f"build {number}\n{report}{RUNS - len(tried)} runs left"

    serve(PORT, handle)


def proved():
    _, _, culprit, secret = history()
    tried = json.loads(fetch(PORT, secret)[1])
    expect({culprit - 1, culprit} <= set(tried), f"the runs on {tried} do not single out a build")


def check():
    hashes, _, culprit, _ = history()
    expect_equal(read("culprit.txt").strip(), hashes[culprit - 1], "culprit.txt")


def solve(slip=""):
    _, noisy, culprit, _ = history()
    sh("head -3 builds.txt; tail -1 builds.txt; cat rig")
    good, bad, runs = 1, BUILDS, 0
    while bad - good > 1:
        middle, runs = (good + bad) // 2, runs + 1
        for _ in range(2 if runs == 3 else 1):
            sh(f"./rig {middle} || true")
        passed = results(middle, noisy, culprit)
        good, bad = (
            (middle, bad) if (all(passed.values()) if slip else passed["sleep_current"]) else (good, middle)
        )
    sh(f"grep '^{bad} ' builds.txt | cut -d' ' -f2 | tee culprit.txt")


main()
