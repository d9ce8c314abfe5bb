import os
from pathlib import Path

from kit import expect, expect_equal, main, read, seeded, sh, write

rng = seeded("drive")
NAMES = rng.sample(["budget", "roadmap", "contract", "minutes", "brief", "forecast", "rota", "survey"], 5)
FILES = {}
for name, code in zip(NAMES, rng.sample(range(10000, 99999, 2), 5), strict=True):
    for path in [f"archive/{name}.txt", f"mail/{name} (1).txt", f"projects/{name} final.txt"]:
        FILES[f"drive/{path}"] = f"{name}, revision {code}\n"
    if name in NAMES[3:]:
        FILES[f"drive/mail/{name}.txt"] = f"{name}, revision {code + 1}\n"
LINKS = {
    "drive/desk/current.txt": f"projects/{NAMES[0]} final.txt",
    "drive/desk/to-sign.txt": f"mail/{NAMES[1]} (1).txt",
}
PIPE = Path("drive/scanner/incoming")


def setup():
    for path, text in FILES.items():
        write(path, text)
    os.mkdir("drive/desk")
    for link, target in LINKS.items():
        os.symlink(f"../{target}", link)
    PIPE.parent.mkdir()
    os.mkfifo(PIPE)


def check():
    left = {
        str(path): read(path) for path in Path("drive").rglob("*") if path.is_file() and not path.is_symlink()
    }
    expect(left.items() <= FILES.items(), "a file on the drive was added, moved or edited")
    expect(set(left.values()) == set(FILES.values()), "every copy of some document is gone")
    expect(len(left) == len(set(left.values())), "there are still duplicates")
    for link, target in LINKS.items():
        expect(Path(link).is_file(), f"the shortcut {link} no longer opens")
        expect_equal(read(link), FILES[f"drive/{target}"], link)
    expect(PIPE.is_fifo(), "the scanner's pipe is gone")


def solve(careless=False):
    sh("find drive -printf '%y %p %l\\n' | sort")
    sh("find drive -type f -exec sha256sum {} + | sort")
    targets = "" if careless else "find drive -type l -exec realpath --relative-to=. {} +; "
    sh(
        "declare -A kept; while read -r file; do\n"
        '  sum=$(sha256sum < "$file"); : "${kept[$sum]:=$file}"\n'
        '  [[ ${kept[$sum]} == "$file" ]] || rm -v -- "$file"\n'
        f'done <<< "$({targets}find drive -type f | sort)"'
    )
    sh("cat drive/desk/*")


main()
