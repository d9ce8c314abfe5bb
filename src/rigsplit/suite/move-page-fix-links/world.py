import os
import re
from posixpath import dirname, join, normpath

from kit import do, expect, expect_equal, main, seeded, tree, write

rng = seeded("handbook")
OLD, NEW = "docs/setup.md", "docs/admin/install.md"
WORDS = {
    "PART": rng.choice(["api", "sdk", "cli", "plugins"]),
    "HELP": rng.choice(["faq", "help", "problems"]),
    "TOPIC": rng.choice(["ports", "limits", "paths", "users"]),
    "NUMBER": str(rng.randint(4000, 9000)),
}
# Where the move changes a page, it is written «before|after».
PAGES = {
    "README.md": """# Handbook

Start with [setup](«docs/setup.md|docs/admin/install.md#setup»), or [install](docs/admin/install.md) a server.

Pages are CommonMark, with GitHub's heading anchors. Before a page is rendered, each `{{include NAME}}` line is
replaced by the text of `_parts/NAME`.
""",
    "_parts/verify.md": "### Checks\n\nOpen the status page. If it is red, see [the firewall](HELP.md#firewall).\n",
    OLD: """# Setup

Read the [guide][Guide] first, and note the [TOPIC](«#TOPIC|#TOPIC-1»).

## Topic

A workstation uses NUMBER. For a server, see [its TOPIC](«admin/install.md|»#TOPIC).

```sh
# Checks
echo "[setup](setup.md)" > NOTES.md
```

«{{include verify.md}}|VERIFY»

[guide]: «|../»PART/setup.md
""",
    NEW: """# Install

Follow the [operator's guide][guide], and later the [checks](#checks«|-1»).

## Topic

A server needs its own range.

«|SETUP»## Upgrading

Stop the service first.

### Topic

They are kept across upgrades, unlike [a workstation's](«../setup.md#TOPIC|#TOPIC-1»).

### Checks

Compare the version numbers.

[guide]: ../HELP.md#operators
""",
    "docs/HELP.md": """# Problems

## Firewall

Allow the [TOPIC][t], as in the [proxy's manual](https://example.com/docs/setup.md#TOPIC).

## Operators

Run the <a href="«setup.md|admin/install.md»#checks">first checks</a> again.

{{include verify.md}}

[t]: admin/install.md#TOPIC
""",
    "docs/PART/setup.md": "# Client setup\n\nDo the [setup](«../setup.md|../admin/install.md#setup») first.\n",
    "docs/PART/tokens.md": """# Tokens

After the [setup](setup.md), sign in. An upgrade keeps tokens and [TOPIC](../admin/install.md#TOPIC-«1|2»).
""",
}


def fill(text):
    return re.sub("|".join(WORDS), lambda word: WORDS[word[0]], text.replace("Topic", WORDS["TOPIC"].title()))


def version(side):
    return {fill(path): fill(re.sub(r"«(.*?)\|(.*?)»", rf"\{side}", text)) for path, text in PAGES.items()}


BEFORE = version(1)
# Readers do not see these, so the agent may add some.
OWN_ANCHOR = re.compile(r' *<a (?:id|name)="(.+?)"></a>')


def parse(files, page):
    """A page's lines as (text, is it prose), with parts included and reference links written inline."""
    text = re.sub(
        r"\{\{include (.+?)\}\}", lambda part: files.get(normpath(f"_parts/{part[1]}"), ""), files[page]
    )
    definition = re.compile(r"^\[(.+?)\]: *(\S+) *$", re.M)
    labels = {label.lower(): target for label, target in reversed(definition.findall(text))}

    def inline(link):  # [text][label], [label][] or [label]
        target = labels.get((link[2] or link[1]).lower())
        return f"[{link[1]}]({target})" if target else link[0]

    text = re.sub(r"\[([^\[\]]+)\](?:\[([^\[\]]*)\])?(?!\()", inline, definition.sub("", text))
    chunks = enumerate(text.split("```"))
    return [(line.strip(), n % 2 == 0) for n, chunk in chunks for line in chunk.split("\n") if line.strip()]


def destination(files, page, link):
    """The words under the heading that a link leads to."""
    path, _, anchor = link.partition("#")
    page = normpath(join(dirname(page), path)) if path else page
    if page not in files:
        return link if "://" in link else "nowhere"
    lines, slugs, reached = [*parse(files, page), ("", True)], [], not anchor
    for number, (line, prose) in enumerate(lines):
        reached |= anchor in OWN_ANCHOR.findall(line)
        if prose and line.startswith("#"):
            slug = OWN_ANCHOR.sub("", line).strip("# ").lower().replace(" ", "-")
            if reached or anchor == (f"{slug}-{slugs.count(slug)}" if slug in slugs else slug):
                return re.split(r"[\[<]", lines[number + 1][0])[0]
            slugs.append(slug)
    return "nowhere"


def rendered(files, page):
    def follow(link):
        return f"-> {destination(files, page, link[0])}"

    links = re.compile(r'(?<=\]\()[^)]+|(?<=href=")[^"]+')
    lines = [(OWN_ANCHOR.sub("", line), prose) for line, prose in parse(files, page)]
    return [links.sub(follow, re.sub("^#+", "#", line)) if prose else line for line, prose in lines if line]


def setup():
    os.mkdir("attic")
    for page, text in BEFORE.items():
        write(f"handbook/{page}", text)


def check():
    found = tree("handbook")
    wanted = {page: rendered(BEFORE, page) for page in BEFORE if not page.startswith("_parts/")}
    at = wanted[NEW].index("# Upgrading")
    wanted[NEW][at:at] = wanted.pop(OLD)
    expect_equal(
        sorted(page for page in found if not page.startswith("_parts/")), sorted(wanted), "the pages"
    )
    expect(tree("attic"), "attic/ is empty")
    for page, lines in wanted.items():
        for got, line in zip([*rendered(found, page), None], [*lines, None], strict=False):
            expect_equal(got, line, f"{page}, with its links followed")


def solve(slip=None):
    for folder in ("", "docs", "docs/admin", fill("docs/PART")):
        do("list_files", path=f"handbook/{folder}")
    for page in BEFORE:
        do("read_file", path=f"handbook/{page}")
    after = version(2)
    part = BEFORE["_parts/verify.md"].replace("](", "](../").rstrip()
    moved = after.pop(OLD).replace("VERIFY", "{{include verify.md}}" if slip == "keep-include" else part)
    if slip != "share-label":
        moved = re.sub(r"\[guide\](?=[ :])", "[client]", moved, flags=re.I)
    if slip == "edit-code":
        moved = moved.replace("(setup.md)", "(#setup)")
    after[NEW] = after[NEW].replace("SETUP", moved + "\n")
    for page, text in after.items():
        if text != BEFORE[page] and not (slip == "inbound-only" and "tokens" in page):
            do("write_file", path=f"handbook/{page}", content=text)
    do("move_file", src=f"handbook/{OLD}", dst="attic")


main()
