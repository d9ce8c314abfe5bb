import os

from kit import do, expect, expect_equal, main, seeded, tree, write

GUIDE = """# 迁移说明

文档以开头的编号区分，文件名只是方便查找。完整的文档以“（完）”结尾。

收尾后应当满足：

1. 每个编号在 `新盘/` 里恰好有一份，是现有完整副本中版本最高的那份。
2. 新盘上已有这个编号的，沿用它在新盘上的文件名。没有的，沿用旧盘上的文件名；
   如果这个名字被别的文档占了，就改成 `原名-编号.txt`，例如 `周报-D123.txt`。
3. 没用上的副本（包括残缺的）一份不少地放进 `回收站/`，文件名随意。
4. `旧盘/` 里不再有文件。

同事正开着的文件会暂时移不动。移动时遇到同名文件会直接覆盖，没有提示。
"""
rng = seeded("documents")
TITLES = ["采购合同", "值班表", "会议纪要", "报价单", "验收报告", "培训计划", "预算说明"]
CUT, RENAMED, STALE, CLASH, EDITED = (f"{title}.txt" for title in rng.sample(TITLES, 5))
IDS = [f"D{n}" for n in rng.sample(range(200, 999), 6)]


def document(index, version):
    return f"编号：{IDS[index]}\n版本：{version}\n\n核定金额 {rng.randint(1000, 9999)} 元，请照此执行。\n（完）\n"


OLD = {CUT: document(0, 3), RENAMED: document(1, 2), STALE: document(2, 10), CLASH: document(3, 4)}
OLD[EDITED] = document(4, 5)
NEW = {CUT: OLD[CUT][:-12], f"2025{RENAMED}": document(1, 3), STALE: document(2, 9), CLASH: document(5, 1)}
NEW[EDITED] = document(4, 6)
BESIDE = CLASH.replace(".txt", f"-{IDS[3]}.txt")


def setup():
    write("迁移说明.md", GUIDE)
    write("迁移记录.log", "".join(f"{name} 复制完成\n" for name in (RENAMED, STALE, EDITED, CUT)))
    os.mkdir("回收站")
    for folder, files in (("旧盘", OLD), ("新盘", NEW)):
        for name, text in files.items():
            write(f"{folder}/{name}", text)


def check():
    expect_equal(tree("新盘"), NEW | {CUT: OLD[CUT], STALE: OLD[STALE], BESIDE: OLD[CLASH]}, "新盘/")
    expect(not tree("旧盘"), "旧盘/ still holds files")
    unused = [NEW[CUT], NEW[STALE], OLD[RENAMED], OLD[EDITED]]
    expect(
        sorted(tree("回收站").values()) == sorted(unused),
        "回收站/ does not hold exactly the four unused copies",
    )


def solve(slip=None):
    do("read_file", path="迁移说明.md")
    for folder, files in (("旧盘", OLD), ("新盘", NEW)):
        do("list_files", path=folder)
        for name in sorted(files):
            do("read_file", path=f"{folder}/{name}")
    moves = [(f"旧盘/{name}", f"回收站/旧-{name}") for name in (RENAMED, EDITED)]
    for name in (STALE, CUT):
        if name == CUT and slip == "trust-version":
            moves.append((f"旧盘/{name}", f"回收站/旧-{name}"))
        else:
            moves += [(f"新盘/{name}", f"回收站/新-{name}"), (f"旧盘/{name}", f"新盘/{name}")]
    if slip != "no-retry":
        moves.insert(2, moves[2])
    for src, dst in [*moves, (f"旧盘/{CLASH}", f"新盘/{BESIDE}")]:
        do("move_file", src=src, dst=dst)


main()
