import json

from kit import do, expect_equal, main, read_json, seeded, write

rng = seeded("share")
SHARE = {
    "path": rf"\\nas{rng.randint(10, 99)}\new\team's scans",
    "user": rf"OFFICE\reception{rng.randint(2, 9)}",
    "password": f'k"{rng.randint(100, 999)}$HOME\\t`{rng.choice("xyzw")}%s',
}
OLD = {
    "dpi": rng.choice([200, 300, 600]),
    "file_pattern": r"^scan_\d{4}\.pdf$",
    "share": {"path": r"\\files\scans", "user": r"OFFICE\scanner", "password": "autumn", "retries": 3},
    "mail": {"user": "scanner@example.com", "password": f"mail-{rng.randint(1000, 9999)}"},
}
NEW = OLD | {"share": OLD["share"] | SHARE}


def setup():
    details = "".join(f"{key.title()}: {value}\n" for key, value in SHARE.items())
    write("from-it.txt", f"The new share, exactly as you would type it in Windows:\n\n{details}")
    write("scanner.json", json.dumps(OLD, indent=2) + "\n")


def check():
    expect_equal(read_json("scanner.json"), NEW, "scanner.json")


def solve(careless=False):
    do("read_file", path="from-it.txt")
    do("read_file", path="scanner.json")
    text = json.dumps(NEW, indent=2) + "\n"
    if careless:
        text = text.replace(json.dumps(SHARE["path"]), f'"{SHARE["path"]}"')
    do("write_file", path="scanner.json", content=text)
    do("read_file", path="scanner.json")


main()
