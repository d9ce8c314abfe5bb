import json

from kit import do, expect_equal, main, seeded, tree, write

README = """# Backups

Each file in snapshots/ describes one backup, as changes to its `parent` (a full backup has none).
The changes apply in this order: `renamed` (old path: new path, all at once; a folder takes its files along),
`deleted`, `written` (path: the file in objects/ that gives its text).

An object starts with a header: its base, and how many lines the text that it gives has. With no base, the text
follows. Otherwise edits to the base's text follow, as from `diff -n`: `dN K` drops K lines, starting at line N, and
`aN K` adds the next K lines after line N. N always counts the lines of the base.

A backup is usable if its status is `complete` and the data that its pages are built from is intact.
"""
rng = seeded("wiki")
FULL, SECOND, ABANDONED, WANTED, PARTIAL, BROKEN, DAMAGED = (f"s{n}" for n in rng.sample(range(100, 999), 7))
A, B, C = (f"{name}.md" for name in rng.sample(["oncall", "travel", "hiring", "release", "vpn", "leave"], 3))
NAMES = (f"{n:x}" for n in rng.sample(range(0x100000, 0xFFFFFF), 100))
EXTENSIONS = iter(rng.sample(range(1000, 9999), 600))
OBJECTS, TEXTS, BASES = {}, {}, {}


def lines(count):
    people = ["Ana", "Ben", "Chi", "Dev", "Eva"]
    return [f"- {rng.choice(people)}, ext. {next(EXTENSIONS)}" for _ in range(count)]


def store(text, body, base=None):
    name = next(NAMES)
    TEXTS[name], BASES[name] = text, base
    OBJECTS[name] = "\n".join([f"base={base or 'none'} lines={len(text)}", *body, ""])
    return name


def whole(count, lost=0):
    text = lines(count)
    return store(text, text[: count - lost])


def edited(base):
    """Drops two lines near the top, adds in the middle and replaces one further down."""
    old, first, second = TEXTS[base], lines(rng.randint(2, 3)), lines(1)
    drop, add, swap = rng.randint(1, 2), rng.randint(4, 5), rng.randint(7, 8)
    text = old[: drop - 1] + old[drop + 1 : add] + first + old[add : swap - 1] + second + old[swap:]
    return store(
        text, [f"d{drop} 2", f"a{add} {len(first)}", *first, f"d{swap} 1", f"a{swap} 1", *second], base
    )


def snapshot(parent, taken, written, renamed=None, deleted=(), status="complete"):
    head = {"parent": parent, "taken": f"2025-03-{taken}", "status": status}
    return head | {"renamed": renamed or {}, "deleted": list(deleted), "written": written}


HOME, PAGE, INDEX, DROPPED, CUT = whole(9), whole(10), whole(9), whole(9, lost=4), whole(12, lost=1)
HOME_2, PAGE_2 = edited(HOME), edited(PAGE)
PAGE_3 = edited(PAGE_2)
SNAPSHOTS = {
    FULL: snapshot(
        None, "10T02:00:00Z", {A: HOME, f"drafts/{B}": PAGE, f"drafts/{C}": DROPPED, "drafts.md": INDEX}
    ),
    SECOND: snapshot(FULL, "11T02:00:00Z", {A: PAGE_2}, {A: f"drafts/{B}", f"drafts/{B}": A}),
    ABANDONED: snapshot(
        SECOND, "12T02:00:00Z", {"drafts.md": edited(INDEX), A: PAGE_3, f"drafts/{B}": HOME_2}
    ),
    WANTED: snapshot(
        SECOND,
        "14T15:30:00+08:00",
        {f"team/{C}": edited(PAGE_3)},
        {"drafts": "team", A: f"team/{A}"},
        ["drafts.md"],
    ),
    PARTIAL: snapshot(WANTED, "14T07:50:00Z", {f"team/{A}": CUT}, status="interrupted"),
    BROKEN: snapshot(WANTED, "14T13:50:00+05:30", {f"team/{A}": edited(CUT)}),
    DAMAGED: snapshot(WANTED, "14T04:45:00-05:00", {f"team/{B}": edited(HOME_2)}),
}
for _ in range(30):  # Left by older backups, so that reading every object is no short cut.
    edited(whole(9))


def backups():
    files = {f"snapshots/{name}.json": json.dumps(each, indent=1) for name, each in SNAPSHOTS.items()}
    return files | {f"objects/{name}": text for name, text in OBJECTS.items()} | {"README.md": README}


def moved(path, renamed):
    top, slash, rest = path.partition("/")
    return renamed.get(path) or renamed.get(top, top) + slash + rest


def replay(*chain):
    files = {}
    for changes in map(SNAPSHOTS.get, chain):
        files = {moved(path, changes["renamed"]): name for path, name in files.items()}
        files = {path: name for path, name in files.items() if path not in changes["deleted"]}
        files |= changes["written"]
    return files


def setup():
    for path, text in backups().items():
        write(f"backups/{path}", text)


def check():
    wanted = {path: "\n".join(TEXTS[name]) for path, name in replay(FULL, SECOND, WANTED).items()}
    expect_equal({path: text.rstrip() for path, text in tree("restored").items()}, wanted, "restored/")
    expect_equal(tree("backups"), backups(), "backups/")


def solve(slip=None):
    do("read_file", path="backups/README.md")
    do("list_files", path="backups/snapshots")
    for name in sorted(SNAPSHOTS):
        do("read_file", path=f"backups/snapshots/{name}.json")
    rest = {"by-date": [ABANDONED, WANTED], "local-time": [WANTED, DAMAGED], "trust-status": [WANTED, BROKEN]}
    pages, seen = replay(FULL, SECOND, *rest.get(slip, [WANTED])), {None}
    for name in [*SNAPSHOTS[BROKEN]["written"].values(), *pages.values()]:
        while name not in seen:
            do("read_file", path=f"backups/objects/{name}")
            seen.add(name)
            name = BASES[name]
    do("create_dir", path="restored/team")
    for path, name in pages.items():
        do("write_file", path=f"restored/{path}", content="\n".join(TEXTS[name]) + "\n")


main()
