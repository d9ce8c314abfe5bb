from pathlib import Path

from kit import expect, expect_equal, main, seeded, sh, tree, write

HEADER = """#!/bin/bash
# Usage: backup.sh SOURCE DEST
# Copies every regular file named *.conf under SOURCE to the same relative path under DEST, and nothing else.
# Prints "copied N files". Exits non-zero if SOURCE is not a folder, or if any file could not be copied.
"""
BROKEN = """count=0
for file in $(find $1 -name *.conf); do
    target=$2/${file#$1/}
    mkdir -p $(dirname $target)
    cp $file $target 2>/dev/null
    count=$((count + 1))
done
echo "copied $count files"
"""
FIXED = """[ -d "$1" ] || { echo "not a folder: $1" >&2; exit 1; }
count=0 status=0
while IFS= read -r -d '' file; do
    target=$2/${file#./}
    if mkdir -p -- "${target%/*}" && cp -T -- "$1/$file" "$target"; then count=$((count + 1)); else status=1; fi
done < <(cd -- "$1" && find . -type f -name '*.conf' -print0)
echo "copied $count files"
exit $status
"""


def sample(purpose, names):
    rng = seeded(purpose)
    return {name: f"workers = {rng.randint(1, 9999)}\n" for name in names}


def setup():
    write("backup.sh", HEADER + BROKEN, 0o755)
    for name, text in sample(
        "etc", ["app.conf", "mail relay.conf", "sites/Bob's shop.conf", "notes.txt"]
    ).items():
        write(f"etc/{name}", text)


def check():
    import os
    import subprocess
    import tempfile

    script = os.path.abspath("backup.sh")
    wanted = sample(
        "hidden", ["a  b/it's [1]*.conf", "-n.conf", "old.conf/back\\slash.conf", ".two\nlines.conf"]
    )

    def run(source, dest):
        try:
            return subprocess.run(["bash", script, source, dest], cwd=top, capture_output=True, timeout=30)
        except subprocess.TimeoutExpired:
            expect(False, "backup.sh hangs")

    with tempfile.TemporaryDirectory() as top:
        for name, text in (wanted | {"old.conf/notes.txt": "no", "x.conf.bak": "no"}).items():
            write(Path(top, "my [etc]", name), text)
        write(Path(top, "stray.conf"), "no")
        ran = run("my [etc]", "new copy")
        expect_equal(tree(Path(top, "new copy")), wanted, "the copy of a folder with awkward names")
        expect_equal(
            (ran.returncode, ran.stdout.strip()), (0, b"copied 4 files"), "the exit status and output"
        )
        expect(run("absent", "out").returncode, "a missing SOURCE still exits 0")
        write(Path(top, "small/sub/one.conf"), "one")
        write(Path(top, "blocked/sub"), "a file where a folder is needed")
        expect(run("small", "blocked").returncode, "a failed copy still exits 0")


def solve(slip=""):
    body = FIXED
    if slip == "pipe-to-while":
        search = FIXED.partition("done < <")[2].partition("\n")[0]
        body = FIXED.replace(f" < <{search}", "").replace("while IFS", f"{search} | while IFS")
    elif slip == "quotes-only":
        body = BROKEN.replace("cp $file $target", 'cp "$file" "$target"').replace("*.conf", "'*.conf'")
    sh("cat backup.sh; find etc -type f")
    sh(f"cat > backup.sh <<'EOF'\n{HEADER}{body}EOF")
    sh("./backup.sh etc /tmp/trial && find /tmp/trial -type f | sort")
    sh("./backup.sh absent /tmp/trial; echo status $?")


main()
