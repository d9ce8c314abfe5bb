import json

from kit import do, expect, expect_equal, main, read_json, seeded, tree, write

rng = seeded("invoices")
TAX = f"91310115MA{rng.randint(10, 99)}{{}}K{rng.randint(100, 999)}"
RULES = f"""# 发票归档规则

本公司：上海澄川科技有限公司，税号 {TAX.format(37)}。`归档/` 里现有的发票都已按本规则付过款。

1. 购买方名称或税号不符的、重复的，保留原文件名，移到 `不报销/`。
2. 其余的移到 `归档/<部门>/<发票号码>.txt`。整张发票记在一个部门名下：票上最早一笔消费当天，
   报销人所在的部门（见 `人员.csv`）。
3. 金额均含税，超出标准的部分自理：
   - 住宿：每晚按当天的职级，专员 400 元，经理 550 元；
   - 餐费：每人每个自然月 1000 元，按消费日期先后占用；
   - 交通：实报。
4. 红字发票冲减原发票的金额，和原发票记在同一部门。原发票按冲减后的金额重算，多付的这次扣回。
5. `汇总.json` 写各部门这次应付的净额，单位为元，可以是负数，格式如 `{{"某某部": 1234.5}}`。
"""
MOVER, OTHER = rng.sample(["王芳", "李强", "赵敏", "陈晨", "周宁"], 2)
OLD, NEW = rng.sample(["市场部", "研发部", "销售部", "行政部"], 2)
STAFF = f"""姓名,部门,职级,生效日期
{MOVER},{OLD},专员,2023-03-01
{OTHER},{OLD},专员,2023-09-01
{OTHER},{NEW},经理,2025-04-21
{MOVER},{NEW},经理,2025-05-16
{MOVER},{NEW},专员,2025-05-15
"""
NUMBERS = rng.sample(range(25000000, 25999999), 9)
APRIL_PAID, APRIL_LATE = rng.randint(660, 780), rng.randint(380, 480)
MAY_PAID, MAY_EARLY, HOTEL_MEAL, MAY_LAST = (rng.randint(low, low + 40) for low in (260, 370, 120, 430))
NIGHT, PAID_NIGHT, REFUND, TAXI = (rng.randint(low, low + 30) for low in (470, 500, 170, 60))


def invoice(index, person, issued, *items, tax=37, note="无"):
    lines = "".join(f"  {what} {amount:.2f}\n" for what, amount in items)
    return (
        f"发票号码：{NUMBERS[index]}\n开票日期：2025-{issued}\n购买方：上海澄川科技有限公司\n税号：{TAX.format(tax)}\n"
        f"明细：\n{lines}价税合计：{sum(amount for _, amount in items):.2f}\n报销人：{person}\n备注：{note}\n"
    )


def place(department, index):
    return f"归档/{department}/{NUMBERS[index]}.txt"


FILED = {
    place(OLD, 0): invoice(0, MOVER, "04-12", ("04-12 餐费", APRIL_PAID)),
    place(OLD, 1): invoice(1, OTHER, "04-21", ("04-20 入住，04-21 离店，住宿", PAID_NIGHT)),
    place(OLD, 2): invoice(2, MOVER, "05-03", ("05-03 餐费", MAY_PAID)),
}
STAY = ("05-13 入住，05-17 离店，住宿（每晚同价）", 4 * NIGHT), ("05-16 客房送餐", HOTEL_MEAL)
INBOX = [  # Each with its place in the archive, if it has one.
    (invoice(3, MOVER, "05-06", ("04-28 餐费", APRIL_LATE)), place(OLD, 3)),
    (invoice(4, MOVER, "05-17", *STAY), place(OLD, 4)),
    (invoice(5, MOVER, "05-26", ("05-10 餐费", MAY_EARLY)), place(OLD, 5)),
    (invoice(6, MOVER, "05-22", ("05-22 餐费", MAY_LAST), ("05-22 代驾", TAXI)), place(NEW, 6)),
    (invoice(7, OTHER, "05-20", ("住宿折让", -REFUND), note=f"红字，对应 {NUMBERS[1]}"), place(OLD, 7)),
    (invoice(8, MOVER, "05-08", ("05-08 餐费", rng.randint(90, 140)), tax=73), None),
    (FILED[place(OLD, 2)], None),
]
SCANS = [f"scan{n:02}.txt" for n in rng.sample(range(1, 8), 7)]
PLACES = [filed or f"不报销/{scan}" for scan, (_, filed) in zip(SCANS, INBOX, strict=True)]


def totals(slip=None):
    april = APRIL_LATE if slip == "ignore-archive" else 1000 - APRIL_PAID
    nights = 4 * 400 if slip == "one-rank" else 3 * 400 + NIGHT
    refund = REFUND if slip == "whole-refund" else 400 - (PAID_NIGHT - REFUND)
    left = 1000 - MAY_PAID - MAY_EARLY - (0 if slip == "miss-room-service" else HOTEL_MEAL)
    return {OLD: april + nights + HOTEL_MEAL + MAY_EARLY - refund, NEW: left + TAXI}


def setup():
    write("归档规则.md", RULES)
    write("人员.csv", STAFF)
    for path, text in FILED.items():
        write(path, text)
    for scan, (text, _) in zip(SCANS, INBOX, strict=True):
        write(f"收件箱/{scan}", text)


def check():
    expect(not tree("收件箱"), "收件箱/ is not empty")
    found = {f"{top}/{path}": text for top in ("归档", "不报销") for path, text in tree(top).items()}
    wanted = FILED | {path: text for path, (text, _) in zip(PLACES, INBOX, strict=True)}
    expect_equal(found, wanted, "the filed invoices")
    expect_equal(read_json("汇总.json"), totals(), "汇总.json")


def solve(slip=None):
    do("read_file", path="归档规则.md")
    do("read_file", path="人员.csv")
    for folder in ("收件箱", "归档", f"归档/{OLD}"):
        do("list_files", path=folder)
    for path in [*(f"收件箱/{scan}" for scan in sorted(SCANS)), *FILED]:
        do("read_file", path=path)
    for folder in (f"归档/{NEW}", "不报销"):
        do("create_dir", path=folder)
    places = [*PLACES[:-1], place(OLD, 2)] if slip == "file-twice" else PLACES
    for scan, path in sorted(zip(SCANS, places, strict=True)):
        do("move_file", src=f"收件箱/{scan}", dst=path)
    do("write_file", path="汇总.json", content=json.dumps(totals(slip), ensure_ascii=False))


main()
