from kit import expect_equal, main, seeded, sh, tree, write

README = """# Site

The builder writes into public/ and never deletes anything. Each build records what it wrote in builds/,
in the format of sha256sum. Support sometimes adds a page by hand, or corrects one in place.
"""
rng = seeded("site")
TOPICS = ["about", "pricing", "careers", "press kit", "status", "terms", "privacy", "contact", "team", "faq"]
PATHS = [f"{rng.choice(['', 'en/', 'help/'])}{topic}.html" for topic in rng.sample(TOPICS, 10)]


def pages(paths):
    return {path: f"<h1>{path}</h1>\n<p>Reference {rng.randint(10000, 99999)}</p>\n" for path in paths}


BUILDS = [pages(PATHS[:5]), pages(PATHS[2:8])]
BY_HAND = pages(PATHS[7:]) | {".well-known/security.txt": "Contact: security@example.com\n"}


def setup():
    from hashlib import sha256

    write("site/README.md", README)
    for number, build in enumerate(BUILDS, 41):
        sums = [f"{sha256(text.encode()).hexdigest()}  public/{path}\n" for path, text in build.items()]
        write(f"site/builds/{number}.sha256", "".join(sums))
    for path, text in (BUILDS[0] | BUILDS[1] | BY_HAND).items():
        write(f"site/public/{path}", text)


def check():
    expect_equal(tree("site/public"), BY_HAND, "site/public/")


def solve(slip=None):
    sh("find site -type f | sort; cat site/README.md")
    sh("cd /workspace/site; sha256sum -c builds/*.sha256 || true")
    builds = "builds/42.sha256" if slip == "newest-only" else "builds/*.sha256"
    verdict = ".*" if slip == "everything-listed" else "OK"
    sh(
        f"cd /workspace/site; sha256sum -c {builds} 2>/dev/null | sed -n 's/: {verdict}$//p' | sort -u"
        ' | while read -r page; do rm -- "$page"; done; find public -type f | sort'
    )


main()
