import os
from pathlib import Path

from kit import expect, expect_equal, main, read, seeded, sh, write


def releases():
    """All versions, oldest first; the live one; and the one whose libraries the newest borrows."""
    rng = seeded("releases")
    major = rng.randint(1, 5)
    versions = [f"v{major}.{minor}.{rng.randint(0, 9)}" for minor in range(4, 13)]
    return versions, *rng.sample(versions[:6], 2)


def setup():
    versions, live, lender = releases()
    write("shared/avatar.txt", "用户上传的头像\n")
    for version in versions:
        folder = Path("releases", version)
        write(folder / "app.py", f"from vendor import lib\n\nprint('{version}', lib.BUILT_FOR)\n")
        (folder / "uploads").symlink_to("../../shared")
        if version == versions[-1]:
            (folder / "vendor").symlink_to(f"../{lender}/vendor")
        else:
            write(folder / "vendor/lib.py", f"BUILT_FOR = '{version}'\n")
    Path("current").symlink_to(f"releases/{live}")


def kept_whole():
    versions, live, lender = releases()
    expect_equal(os.path.realpath("current"), os.path.abspath(f"releases/{live}"), "current 的指向")
    for version in [live, *versions[-3:]]:
        libraries = lender if version == versions[-1] else version
        expect(version in read(f"releases/{version}/app.py"), f"{version} 的 app.py 被改了")
        expect(libraries in read(f"releases/{version}/vendor/lib.py"), f"{version} 的依赖被换了")
        read(f"releases/{version}/uploads/avatar.txt")


def check():
    kept_whole()
    versions, live, lender = releases()
    left = set(os.listdir("releases")) & set(versions) - {live, lender, *versions[-3:]}
    expect(not left, f"这些旧版本还在：{sorted(left)}")
    moved = [path for path in Path().rglob("app.py") if path.parts[0] not in ("releases", "current")]
    expect(not moved, f"旧版本只是挪了地方，没有腾出空间：{moved[:3]}")


def solve(slip=""):
    versions, live, lender = releases()
    spared = {"newest-only": [], "ignores-links": [live]}.get(slip, [live, lender])
    sh("ls -l . releases")
    sh("ls releases | sort -V | tail -3")
    sh("find . -type l -printf '%p -> %l\\n' | sort")
    sh("rm -r " + " ".join(f"releases/{version}" for version in versions[:-3] if version not in spared))
    sh("ls releases; find . -xtype l")


main()
