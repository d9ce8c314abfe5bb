import csv
from collections import Counter

from kit import expect, expect_equal, main, read, seeded, sh, write

KINDS = ["家电", "服装", "食品", "图书", "美妆"]
SCRIPT = """python3 - <<'EOF'
import collections, csv, glob
totals = collections.Counter()
for path in glob.glob("门店/*.csv"):
    data = open(path, "rb").read()
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = data.decode("gbk")
    head, *rows = csv.reader(text.splitlines())
    unit = 10000 if "万元" in head[2] else 1
    for day, kind, amount in rows:
        if day != "合计":
            totals[kind] += round(float(amount.replace(",", "")) * unit)
with open("汇总.csv", "w", encoding="utf-8") as out:
    csv.writer(out).writerows([("品类", "销售额"), *totals.items()])
EOF"""


def sales():
    rng = seeded("branch-sales")
    return {
        shop: [(f"2025-03-{day:02}", rng.choice(KINDS), rng.randint(5, 400) * 100) for day in range(1, 32)]
        for shop in rng.sample(["朝阳店", "海淀店", "浦东店", "南山店", "天河店", "西湖店"], 4)
    }


def setup():
    for style, (shop, rows) in zip(["gbk", "万元", "合计", "千分位"], sales().items(), strict=True):
        lines = [f"日期,品类,销售额（{'万元' if style == '万元' else '元'}）"]
        for day, kind, yuan in rows:
            lines.append(
                f"{day},{kind},"
                + {"万元": f"{yuan / 10000:.2f}", "千分位": f'"{yuan:,}"'}.get(style, str(yuan))
            )
        if style == "合计":
            lines.append(f"合计,全部,{sum(row[2] for row in rows)}")
        write(f"门店/{shop}.csv", "\r\n".join([*lines, ""]).encode("gbk" if style == "gbk" else "utf-8-sig"))


def check():
    wanted = Counter()
    for rows in sales().values():
        for _, kind, yuan in rows:
            wanted[kind] += yuan
    rows = [row for row in csv.reader(read("汇总.csv").lstrip("\ufeff").splitlines()) if row]
    expect_equal(rows[:1], [["品类", "销售额"]], "表头")
    try:
        found = {kind: round(float(yuan), 2) for kind, yuan in rows[1:]}
    except ValueError as error:
        expect(False, f"每行应是品类和一个数字：{error}")
    expect(len(found) == len(rows) - 1, "有品类出现了不止一次")
    expect_equal(found, dict(wanted), "各品类的销售额")


def solve(slip=""):
    sh("head -n 3 门店/*.csv")
    sh("tail -n 2 门店/*.csv")
    mistake = {"same-unit": ("10000", "1"), "with-totals": ('day != "合计"', "day")}.get(slip, ("", ""))
    sh(SCRIPT.replace(*mistake))
    sh("cat 汇总.csv")


main()
