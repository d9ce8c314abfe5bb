import re
from posixpath import dirname, join, normpath, relpath

from kit import do, expect, expect_equal, main, seeded, tree, write

rng = seeded("handbook")
OLD, NEW = "docs/setup.md", "docs/admin/install.md"
PART = "docs/" + rng.choice(["api", "sdk", "cli", "plugins"])
HELP = "docs/" + rng.choice(["faq", "help", "problems"]) + ".md"
# A link is written {its target, from the handbook's top}.
PAGES = {
    "README.md": "# Handbook\n\nStart with [setup]({OLD}), then the [reference]({PART/index.md}).\n",
    OLD: "# Setup\n\n![Layout]({docs/layout.svg})\n\n## Ports\n\nOpen port PORT. See [tokens]({PART/tokens.md}),\n"
    "[common problems]({HELP}#firewall), [ports](#ports) or the [front page]({README.md}).\n",
    HELP: "# Problems\n\n## Firewall\n\nCheck the [ports][p], and the\n"
    "[proxy's guide](https://example.com/docs/setup.md).\n\n[p]: {OLD}#ports\n",
    f"{PART}/index.md": "# Reference\n\nDo the [setup]({PART/setup.md}), then get [a token]({PART/tokens.md}).\n",
    f"{PART}/setup.md": '# Client setup\n\nYou need a <a href="{OLD}">running server</a>.\n',
    f"{PART}/tokens.md": "# Tokens\n\nAfter [setup]({OLD}#ports) and [client setup]({PART/setup.md}), sign in.\n",
    "docs/layout.svg": "<svg/>\n",
}
for word, value in {"OLD": OLD, "PART": PART, "HELP": HELP, "PORT": str(rng.randint(4000, 9000))}.items():
    PAGES = {path: text.replace(word, value) for path, text in PAGES.items()}
LINK = re.compile(r"\{(.+?)\}")


def render(page, moves):
    folder = dirname(moves.get(page, page)) or "."
    return LINK.sub(lambda link: relpath(moves.get(link[1], link[1]), folder), PAGES[page])


def setup():
    for page in PAGES:
        write(f"handbook/{page}", render(page, {}))


def check():
    found = tree("handbook")
    expect_equal(
        sorted(found), sorted(NEW if page == OLD else page for page in PAGES), "the handbook's files"
    )
    for page, template in PAGES.items():
        page = NEW if page == OLD else page
        parts = LINK.split(template.rstrip())
        same = re.fullmatch(r"([\w./-]+)".join(map(re.escape, parts[::2])), found[page].rstrip())
        expect(same, f"{page}: something other than a link's path has changed")
        targets = [normpath(join(dirname(page), link)) for link in same.groups()]
        expect_equal(
            targets, [NEW if target == OLD else target for target in parts[1::2]], f"links in {page}"
        )


def solve(slip=None):
    for folder in ("", "docs", PART):
        do("list_files", path=f"handbook/{folder}")
    for page in PAGES:
        if page.endswith(".md"):
            do("read_file", path=f"handbook/{page}")
    do("create_dir", path="handbook/docs/admin")
    do("move_file", src=f"handbook/{OLD}", dst=f"handbook/{NEW}")
    for page in PAGES:
        text = render(page, {OLD: NEW})
        if slip == "every-setup":
            text = text.replace("(setup.md", "(../admin/install.md")
        if text != render(page, {}) and not (slip == "inbound-only" and page == OLD):
            do("write_file", path=f"handbook/{NEW if page == OLD else page}", content=text)


main()
