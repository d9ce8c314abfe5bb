import json

from kit import do, expect_equal, main, seeded, tree, write

README = """# Backups

Each file in snapshots/ describes one backup, as changes to its `parent` (a full backup has none).
The changes apply in this order: `renamed` (old path: new path; a folder takes its files along),
`deleted`, `written` (path: the file in objects/ that holds its text).
Only a backup with the status `complete` can be used.
"""
rng = seeded("wiki")
FULL, SECOND, ABANDONED, WANTED, PARTIAL, DAMAGED = (f"s{n}" for n in rng.sample(range(100, 999), 6))
A, B, C, D = (
    f"{name}.md" for name in rng.sample(["oncall", "travel", "hiring", "release", "vpn", "leave"], 4)
)
NUMBERS = iter(rng.sample(range(0x100000, 0xFFFFFF), 20))
OBJECTS = {}


def snapshot(parent, taken, paths, renamed=None, deleted=(), status="complete"):
    written = {path: f"{next(NUMBERS):x}" for path in paths}
    for name in written.values():
        OBJECTS[name] = (
            f"Owner: extension {rng.randint(1000, 9999)}\nReview every {rng.randint(2, 52)} weeks.\n"
        )
    head = {"parent": parent, "taken": f"2025-03-{taken}", "status": status}
    return head | {"renamed": renamed or {}, "deleted": list(deleted), "written": written}


SNAPSHOTS = {
    FULL: snapshot(None, "10T02:00:00Z", ["home.md", A, f"drafts/{B}", f"drafts/{C}"]),
    SECOND: snapshot(FULL, "11T02:00:00Z", [A, f"drafts/{B}"], {A: f"drafts/{D}"}),
    ABANDONED: snapshot(SECOND, "12T02:00:00Z", ["home.md", "ideas.md"]),
    WANTED: snapshot(SECOND, "14T15:30:00+08:00", [], {"drafts": "team"}, [f"team/{C}"]),
    PARTIAL: snapshot(WANTED, "14T08:20:00Z", [A], status="interrupted"),
    DAMAGED: snapshot(WANTED, "14T04:45:00-05:00", ["home.md", f"team/{B}"]),
}


def backups():
    files = {f"snapshots/{name}.json": json.dumps(each, indent=1) for name, each in SNAPSHOTS.items()}
    return files | {f"objects/{name}": text for name, text in OBJECTS.items()} | {"README.md": README}


def replay(*chain):
    files = {}
    for changes in map(SNAPSHOTS.get, chain):
        for old, new in changes["renamed"].items():
            files = {new + p[len(old) :] if p.startswith(old) else p: name for p, name in files.items()}
        files = {path: name for path, name in files.items() if path not in changes["deleted"]}
        files |= changes["written"]
    return files


def setup():
    for path, text in backups().items():
        write(f"backups/{path}", text)


def check():
    wanted = {path: OBJECTS[name].rstrip() for path, name in replay(FULL, SECOND, WANTED).items()}
    expect_equal({path: text.rstrip() for path, text in tree("restored").items()}, wanted, "restored/")
    expect_equal(tree("backups"), backups(), "backups/")


def solve(slip=None):
    do("read_file", path="backups/README.md")
    do("list_files", path="backups/snapshots")
    for name in sorted(SNAPSHOTS):
        do("read_file", path=f"backups/snapshots/{name}.json")
    do("create_dir", path="restored/team")
    rest = {None: [WANTED], "by-date": [ABANDONED, WANTED], "local-time": [WANTED, DAMAGED]}[slip]
    for path, name in replay(FULL, SECOND, *rest).items():
        do("read_file", path=f"backups/objects/{name}")
        do("write_file", path=f"restored/{path}", content=OBJECTS[name])


main()
