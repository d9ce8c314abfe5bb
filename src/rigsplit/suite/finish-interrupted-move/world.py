import os

from kit import do, expect, expect_equal, main, seeded, tree, write

GUIDE = """# 迁移说明

文档以开头的编号区分，文件名只是方便查找。每保存一次，“修订”末尾就多一条，文末的项数也由系统重新数过。
残缺的副本不能用。一份副本的修订如果都已包含在另一份能用的副本里，它就过时了。

收尾后应当满足：

1. 每个编号在 `新盘/` 里恰好有一份：现存能用的副本中最后保存的那份。
2. 新盘上原来就有这个编号的（残缺的也算），沿用它在新盘上的文件名（有几个就取最后保存的那个）。
   没有的，沿用旧盘上的文件名；如果这个名字要归别的文档，就改成 `原名-编号.txt`，例如 `周报-D123.txt`。
3. 其余副本一份都不能丢：残缺或过时的放 `回收站/`，别的放 `待合并/`，文件名随意。
4. `旧盘/` 里不再有文件。

移动时遇到同名文件会直接覆盖。新盘不太稳，上次的经过见 `迁移记录.log`。
"""
rng = seeded("documents")
TITLES = ["采购合同", "值班表", "会议纪要", "报价单", "验收报告", "培训计划", "预算说明"]
GAP, FORK, BINNED, CLASH, FREED = (f"{title}.txt" for title in rng.sample(TITLES, 5))
IDS = [f"D{n}" for n in rng.sample(range(200, 999), 5)]
A, B, C = rng.sample(["王芳", "李强", "赵敏", "陈晨", "周宁"], 3)
CLAUSES = ["预付款", "材料费", "人工费", "运输费", "管理费", "质保金"]
LOG = f"""06-02 17:40 开始迁移
06-02 17:41 复制 {FORK} 成功
06-02 17:41 复制 {BINNED} 成功
06-02 17:42 移走 新盘/测试.txt 成功
06-02 17:42 复查：新盘/测试.txt 仍在原处
06-02 17:43 移走 新盘/测试.txt 成功
06-02 17:43 复查：已移走
06-02 17:44 复制 {GAP} 成功
"""


def document(index, *saves, lost=()):
    amounts = seeded(f"{index}{saves}")
    clauses = [f"{name} {amounts.randint(1000, 9999)} 元。\n" for name in CLAUSES]
    body = "".join(clause for number, clause in enumerate(clauses) if number not in lost)
    end = "" if len(CLAUSES) - 1 in lost else "以上六项，请照此执行。\n（完）\n"
    return f"编号：{IDS[index]}\n修订：{'；'.join(saves)}\n\n{body}{end}"


SHARED = f"05-12 {A}", f"05-20 {B}"
FILES = {
    f"旧盘/{GAP}": document(0, f"05-06 {C}", f"05-28 {A}"),
    f"新盘/{GAP}": document(0, f"05-06 {C}", f"05-28 {A}", f"06-04 {A}", lost=[rng.randint(1, 4)]),
    f"旧盘/{FORK}": document(1, *SHARED, f"06-04 {B}"),
    f"新盘/2025{FORK}": document(1, *SHARED, f"06-03 {B}", f"06-05 {C}", f"06-06 {A}"),
    f"新盘/{FREED}": document(1, *SHARED, f"06-03 {B}"),
    f"旧盘/{BINNED}": document(2, f"05-09 {B}"),
    f"回收站/{BINNED}": document(2, f"05-09 {B}", f"06-03 {C}"),
    f"新盘/{CLASH}": document(2, f"05-09 {B}", f"06-03 {C}", f"06-05 {B}", lost=[3, 4, 5]),
    f"旧盘/{CLASH}": document(3, f"05-15 {A}", f"06-06 {C}"),
    f"旧盘/{FREED}": document(4, f"05-22 {C}"),
}
MOVES = {  # In an order that overwrites nothing.
    f"新盘/{GAP}": f"回收站/新-{GAP}",
    f"新盘/{CLASH}": f"回收站/新-{CLASH}",
    f"新盘/{FREED}": f"回收站/新-{FREED}",
    f"旧盘/{GAP}": f"新盘/{GAP}",
    f"回收站/{BINNED}": f"新盘/{CLASH}",
    f"旧盘/{BINNED}": f"回收站/旧-{BINNED}",
    f"旧盘/{FORK}": f"待合并/{FORK}",
    f"旧盘/{CLASH}": f"新盘/{CLASH.removesuffix('.txt')}-{IDS[3]}.txt",
    f"旧盘/{FREED}": f"新盘/{FREED}",
}
SLIPS = {
    "miss-gap": {f"新盘/{GAP}": None, f"旧盘/{GAP}": f"回收站/旧-{GAP}"},
    "miss-fork": {f"旧盘/{FORK}": f"回收站/旧-{FORK}"},
    "miss-bin": {f"回收站/{BINNED}": None, f"旧盘/{BINNED}": f"新盘/{CLASH}"},
    "needless-suffix": {f"旧盘/{FREED}": f"新盘/{FREED.removesuffix('.txt')}-{IDS[4]}.txt"},
}


def setup():
    write("迁移说明.md", GUIDE)
    write("迁移记录.log", LOG)
    os.mkdir("待合并")
    for path, text in FILES.items():
        write(path, text)


def check():
    expect(not tree("旧盘"), "旧盘/ still holds files")
    final = {tuple(MOVES.get(path, path).split("/")): text for path, text in FILES.items()}
    expect_equal(tree("新盘"), {name: text for (top, name), text in final.items() if top == "新盘"}, "新盘/")
    for folder in ("待合并", "回收站"):
        wanted = sorted(text for (top, _), text in final.items() if top == folder)
        expect(
            sorted(tree(folder).values()) == wanted,
            f"{folder}/ does not hold exactly its {len(wanted)} copies",
        )


def solve(slip=None):
    do("read_file", path="迁移说明.md")
    do("read_file", path="迁移记录.log")
    for folder in ("旧盘", "新盘", "回收站"):
        do("list_files", path=folder)
    for path in sorted(FILES):
        do("read_file", path=path)
    moves = [(src, dst) for src, dst in (MOVES | SLIPS.get(slip, {})).items() if dst]
    for number, (src, dst) in enumerate(moves):
        do("move_file", src=src, dst=dst)
        if number == 0 and slip != "trust-success":
            do("list_files", path="新盘")
            do("move_file", src=src, dst=dst)


main()
