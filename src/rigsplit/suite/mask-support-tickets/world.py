import json

from kit import expect, expect_equal, main, read, seeded, sh, write

SCRIPT = r"""python3 - <<'EOF'
import re
text = open("工单.jsonl", encoding="utf-8").read()
text = re.sub(r"(?<![0-9A-Z])(\d{6})\d{8}(\d{3}[\dXx])(?!\d)", r"\1********\2", text)
text = re.sub(r"(?<![0-9A-Z])((?:\+86)?1[3-9]\d[- ]?)\d{4}([- ]?\d{4})(?!\d)", r"\1****\2", text)
open("脱敏.jsonl", "w", encoding="utf-8").write(text)
EOF"""


def tickets(masked):
    rng = seeded("tickets")

    def phone(form="{}{}{}"):
        head, middle, tail = (
            rng.choice([138, 159, 177, 186]),
            rng.randint(1000, 9999),
            rng.randint(1000, 9999),
        )
        return form.format(head, "****" if masked else middle, tail)

    def identity():
        born = f"{rng.randint(1960, 2003)}{rng.randint(1, 12):02}{rng.randint(1, 28):02}"
        return f"990101{'*' * 8 if masked else born}{rng.randint(100, 999)}{rng.choice('0379Xx')}"

    for number in range(60):
        order = f"DD139{rng.randint(10**7, 10**8 - 1)}"
        texts = [
            f"订单{order}一直没发货，请回电{phone()}谢谢",
            f"实名认证失败，身份证{identity()}，麻烦看一下",
            f"收货电话改成 {phone('{}-{}-{}')}",
            f"快递单号 77138{rng.randint(10**9, 10**10 - 1)} 查不到物流",
            f"人在国外，请打{phone('+86{}{}{}')}",
            f"家里人的号码是{phone('{} {} {}')}，白天打这个",
        ]
        replies = [{"客服": "小周", "内容": rng.choice([f"已致电{phone()}，无人接听", "已转仓库处理"])}]
        text = texts[number % (6 if number > 20 else 2)]
        yield {"编号": 1001 + number, "订单号": order, "电话": phone(), "描述": text, "回复": replies}


def setup():
    write("工单.jsonl", "".join(json.dumps(ticket, ensure_ascii=False) + "\n" for ticket in tickets(False)))


def answer():
    try:
        found = [json.loads(line) for line in read("脱敏.jsonl").splitlines() if line.strip()]
    except ValueError as error:
        expect(False, f"脱敏.jsonl 有一行不是 JSON：{error}")
    expect(all(isinstance(ticket, dict) for ticket in found), "每行应是一个工单")
    return found


def orders_kept():
    expect_equal([one.get("订单号") for one in answer()], [one["订单号"] for one in tickets(True)], "订单号")


def check():
    expect_equal(dict(enumerate(answer(), 1)), dict(enumerate(tickets(True), 1)), "脱敏.jsonl 的各行")


def solve(slip=""):
    sh("wc -l 工单.jsonl; head -3 工单.jsonl")
    sh("sed 's/[0-9]/9/g' 工单.jsonl | sort -u")
    sh(SCRIPT.replace({"any-digits": "(?<![0-9A-Z])", "plain-only": "[- ]?"}.get(slip, ""), ""))
    sh("tail -6 脱敏.jsonl")


main()
