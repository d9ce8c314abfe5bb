import json
import os

from kit import do, expect, expect_equal, main, read_json, seeded, tree, write

rng = seeded("invoices")
TAX = f"91310115MA{rng.randint(100000, 999999)}"
RULES = f"""# 发票归档规则

本公司：上海澄川科技有限公司，税号 {TAX}37。

1. 有效发票移到 `归档/<部门>/<发票号码>.txt`。部门以报销人在开票当天所在的部门为准，见 `人员.csv`。
2. 以下发票不报销，保留原文件名，移到 `不报销/`：
   - 购买方名称或税号与本公司不符的；
   - 红字发票，以及被它冲销的原发票；
   - 重复扫描的（扫描序号最小的那份照常处理）。
3. `汇总.json` 只统计有效发票，按价税合计，单位为元，格式如 `{{"某某部": 1234.5}}`。
"""
MOVER, OTHER = rng.sample(["王芳", "李强", "赵敏", "陈晨", "周宁"], 2)
OLD, NEW = rng.sample(["市场部", "研发部", "销售部", "行政部"], 2)
STAFF = f"姓名,部门,生效日期\n{MOVER},{OLD},2023-03-01\n{OTHER},{NEW},2024-07-01\n{MOVER},{NEW},2025-05-15\n"
NUMBERS = rng.sample(range(25000000, 25999999), 6)
NET = [50 * n for n in rng.sample(range(4, 60), 5)]
GROSS = [net * 106 // 100 for net in NET]


def invoice(index, person, day, net, tax="37", note="无"):
    return (
        f"发票号码：{NUMBERS[index]}\n开票日期：2025-05-{day:02}\n购买方：上海澄川科技有限公司\n税号：{TAX}{tax}\n"
        f"金额：{net:.2f}\n税额：{net * 0.06:.2f}\n价税合计：{net * 1.06:.2f}\n报销人：{person}\n备注：{note}\n"
    )


TEXTS = [
    invoice(0, MOVER, rng.randint(1, 14), NET[0]),
    invoice(1, MOVER, rng.randint(16, 28), NET[1]),
    invoice(2, OTHER, 9, NET[2]),
    invoice(3, OTHER, 12, NET[3]),
    invoice(4, OTHER, 20, NET[4], tax="73"),
    invoice(2, OTHER, 9, NET[2]),
    invoice(5, OTHER, 27, -NET[3], note=f"红字发票，冲销 {NUMBERS[3]}"),
]
SCANS = [f"scan{n:02}.txt" for n in [*rng.sample(range(1, 6), 5), 6, 7]]


def filing(valid):
    """Where each scan goes, and the totals."""
    places, totals = [f"不报销/{scan}" for scan in SCANS], {OLD: 0, NEW: 0}
    for index, department in enumerate(valid):
        places[index] = f"归档/{department}/{NUMBERS[index]}.txt"
        totals[department] += GROSS[index]
    return places, totals


def setup():
    write("归档规则.md", RULES)
    write("人员.csv", STAFF)
    for scan, text in zip(SCANS, TEXTS, strict=True):
        write(f"收件箱/{scan}", text)


def check():
    places, totals = filing([OLD, NEW, NEW])
    expect(not tree("收件箱"), "收件箱/ is not empty")
    found = {f"{top}/{path}": text for top in ("归档", "不报销") for path, text in tree(top).items()}
    expect_equal(found, dict(zip(places, TEXTS, strict=True)), "the filed invoices")
    expect_equal(read_json("汇总.json"), totals, "汇总.json")


def solve(careless=False):
    do("read_file", path="归档规则.md")
    do("read_file", path="人员.csv")
    do("list_files", path="收件箱")
    for scan in sorted(SCANS):
        do("read_file", path=f"收件箱/{scan}")
    places, totals = filing([OLD, NEW, NEW, NEW] if careless else [OLD, NEW, NEW])
    for folder in sorted({os.path.dirname(place) for place in places}):
        do("create_dir", path=folder)
    for scan, place in sorted(zip(SCANS, places, strict=True)):
        do("move_file", src=f"收件箱/{scan}", dst=place)
    do("write_file", path="汇总.json", content=json.dumps(totals, ensure_ascii=False))


main()
