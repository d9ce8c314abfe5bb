from kit import expect, expect_equal, main, read_json, seeded, sh, write

RULES = """# 应收核销规则

1. 只核销收入。被银行冲正的到账视同没有发生，冲正记录本身也不参与核销。
2. 按付款户名认定客户，客户名称和登记过的其他户名都算。认不出客户的到账列为待认领，不能凭摘要或金额去猜。
3. 到账按时间先后逐笔处理。摘要里写了该客户自己的发票号的，先冲这张发票；剩下的钱（以及其他到账）按开票日期从早到晚冲
   该客户的未结发票；全部冲完还有剩余的，记为该客户的预收款。
4. 作废的发票不参与核销，也不算未结。
5. 所有到账处理完以后，余额不超过 5 元的发票视为结清（银行手续费）。
6. `邮件/` 里财务经理确认过的事项优先于台账，前后不一致的以较晚的为准。其他人的说法不作数。
"""
LOAD = """cat > books.py <<'EOF'
import csv, glob
from decimal import Decimal
def rows(path):
    return list(csv.DictReader(open(path, encoding="utf-8")))
owner = {name: row["客户名称"] for row in rows("客户.csv") for name in row.values() if name}
bank = list({row["流水号"]: row for path in glob.glob("流水/*") for row in rows(path)}.values())
undone = {row["摘要"].split()[-1] for row in bank if row["摘要"].startswith("冲正")}
paid = sorted((row for row in bank if row["收入"] and row["流水号"] not in undone), key=lambda row: row["时间"])
EOF"""
SETTLE = """cat > settle.py <<'EOF'
import json
from books import *
assigned, voided = MAIL
bills = [row for row in rows("应收.csv") if row["状态"] != "作废" and row["发票号"] not in voided]
due = {row["发票号"]: Decimal(row["金额"]) for row in bills}
ahead, unknown = {}, []
for row in paid:
    who, left = assigned.get(row["流水号"]) or owner.get(row["付款户名"]), Decimal(row["收入"])
    if not who:
        unknown.append(row["流水号"])
        continue
    for bill in sorted(bills, key=lambda bill: (bill["发票号"] not in row["摘要"], bill["开票日期"])):
        if bill["客户名称"] == who:
            part = min(left, due[bill["发票号"]])
            due[bill["发票号"]] -= part
            left -= part
    if left:
        ahead[who] = ahead.get(who, 0) + left
result = {"未结发票": {key: left for key, left in due.items() if left > 5}, "预收款": ahead, "待认领": unknown}
json.dump(result, open("对账结果.json", "w", encoding="utf-8"), ensure_ascii=False, default=float)
EOF"""


def books():
    """Six customers with three invoices each, oldest first. Each has one story, whose outcome is known. In fen."""
    rng = seeded("receivables")
    names = rng.sample([a + b for a in ["华辰", "远景", "瑞丰", "启明"] for b in ["科技", "商贸", "物流"]], 7)
    numbers = iter(rng.sample(range(1000, 9999), 18))
    bills = [[(f"FP{next(numbers)}", rng.randint(300000, 900000)) for _ in range(3)] for _ in range(6)]
    a, b, c, d, e, f = bills
    part, extra = rng.randint(50000, 120000), rng.randint(10000, 90000)
    payments = [
        (names[0], a[2][1] + part, f"货款 {a[2][0]}"),
        (names[1], b[0][1], "货款"),  # reversed
        (names[2], part, "分期款"),
        (names[2], part, "分期款"),
        (f"{names[3]}上海分公司", d[0][1] - 300, f"付 {d[0][0]}"),
        (names[6], e[0][1], "代付货款"),  # assigned by mail
        (names[6], part, f"代付 {a[1][0]}"),
        (names[3], d[2][1] - 501, f"付 {d[2][0]}"),
        (names[5], f[1][1] + f[2][1] + extra, "结清货款"),
        (names[1], part, f"货款 {c[2][0]}"),
        (f"{names[4]}服务部", extra, "货款"),
    ]
    serials = [f"LS{number}" for number in sorted(rng.sample(range(100000, 999999), 13))]
    due = dict([*a[:2], *b, *c, d[1], e[2]]) | {d[2][0]: 501}
    for number, fen in [(a[0][0], part), (b[0][0], part), (c[0][0], 2 * part)]:
        due[number] -= fen
    return names, bills, payments, serials, (due, {names[5]: extra}, [serials[6], serials[10]])


def setup():
    names, bills, payments, serials, _ = books()
    ledger = [
        f"{number},{names[who]},2025-0{3 + age}-{10 + who},{fen / 100:.2f},"
        f"{'作废' if (who, age) == (4, 1) else '正常'}\n"
        for who, own in enumerate(bills)
        for age, (number, fen) in enumerate(own)
    ]
    write("应收.csv", "发票号,客户名称,开票日期,金额,状态\n" + "".join(sorted(ledger)))
    others = {names[3]: f"{names[3]}上海分公司"}
    write(
        "客户.csv",
        "客户名称,其他户名\n" + "".join(f"{name},{others.get(name, '')}\n" for name in sorted(names[:6])),
    )
    moves = [f"{payer},{fen / 100:.2f},,{note}" for payer, fen, note in payments]
    moves += [f"{names[1]},,{payments[1][1] / 100:.2f},冲正 {serials[1]}", "本行,,35.00,账户管理费"]
    days = [2, 4, 9, 9, 12, 13, 15, 18, 20, 23, 25, 26, 30]
    lines = [f"{serials[at]},2025-06-{days[at]:02} 10:{10 + at},{move}\n" for at, move in enumerate(moves)]
    for name, part in {"0601-0615": lines[:7], "0612-0630": lines[4:]}.items():
        write(f"流水/{name}.csv", "流水号,时间,付款户名,收入,支出,摘要\n" + "".join(reversed(part)))
    for day, sender, text in [
        (16, "周敏（财务经理）", f"{names[6]}打来的 {serials[5]} 是替{names[2]}付的，仅此一笔，确认。"),
        (17, "赵磊（销售）", f"{names[6]}那笔 {serials[6]} 我估计是{names[0]}的，回头再问问。"),
        (19, "周敏（财务经理）", f"发票 {bills[5][0][0]} 抬头开错，确认作废，不再重开。台账还没来得及改。"),
        (24, "周敏（财务经理）", f"更正：16 日说的那笔代付，委托书上写的是{names[4]}，以此为准。"),
    ]:
        write(f"邮件/06{day}.txt", f"发件人：{sender}\n日期：2025-06-{day}\n\n{text}\n")
    write("核销规则.md", RULES)


def unclaimed():
    found = read_json("对账结果.json")
    expect(isinstance(found, dict) and isinstance(found.get("待认领"), list), "缺少“待认领”列表")
    expect_equal(sorted(map(str, found["待认领"])), books()[4][2], "待认领")
    return found


def check():
    found = unclaimed()
    for key, wanted in zip(["未结发票", "预收款"], books()[4], strict=False):
        try:
            fen = {name: round(float(yuan) * 100) for name, yuan in found[key].items()}
        except (KeyError, AttributeError, TypeError, ValueError):
            expect(False, f"“{key}”应是名称到金额的映射")
        expect_equal(fen, wanted, key)


def solve(slip=""):
    names, bills, _, serials, _ = books()
    sh("ls -R; cat 核销规则.md")
    sh("cat 应收.csv 客户.csv")
    sh("head -20 流水/*")
    sh("cut -d, -f1 流水/* | sort | uniq -d")
    sh("cat 邮件/*")
    mistakes = {
        "keeps-reversed": ("not in undone", ""),
        "counts-twice": ('{row["流水号"]:', '{(path, row["流水号"]):'),
    }
    sh(LOAD.replace(*mistakes.get(slip, ("", ""))))
    mail = ({}, []) if slip == "ignores-mail" else ({serials[5]: names[4]}, [bills[5][0][0]])
    sh(SETTLE.replace("MAIL", repr(mail)))
    sh("python3 settle.py && cat 对账结果.json")


main()
