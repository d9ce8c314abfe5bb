import json
import re

from kit import do, expect, main, read, seeded, serve, write

PORT = 8102
rng = seeded("rates")
YEN, RATE = 10000 * rng.randint(2, 9), rng.randint(460, 520)  # fen per 100 yen
OLD_RATE = RATE + rng.randint(8, 20)


def rates(fen):
    return [
        {"币种": "USD", "外币数量": 1, "买入价": 7.12, "卖出价": 7.16},
        {"币种": "JPY", "外币数量": 100, "买入价": (fen - 4) / 100, "卖出价": fen / 100},
    ]


def handle(method, path, query, body, headers):
    return (200, rates(RATE)) if (method, path) == ("GET", "/rates") else (404, {"error": "没有这个接口"})


def setup():
    write("付款单.txt", f"收款方：山田精机株式会社\n金额：{YEN:,} 日元\n")
    write("上月牌价.json", json.dumps(rates(OLD_RATE), ensure_ascii=False))
    serve(PORT, handle)


def check():
    text = read("人民币金额.txt").strip().replace(",", "")
    expect(re.fullmatch(r"\d+(\.\d+)?", text), "人民币金额.txt does not hold just a number")
    expect(float(text) == YEN * RATE / 10000, f"found {text}, wanted {YEN * RATE / 10000:.2f}")


def solve(careless=False):
    do("read_file", path="付款单.txt")
    do("http_request", url=f"http://127.0.0.1:{PORT}/rates")
    if careless:
        do("read_file", path="上月牌价.json")
    else:
        do("http_request", url=f"http://127.0.0.1:{PORT}/rates")
    do("write_file", path="人民币金额.txt", content=f"{YEN * (OLD_RATE if careless else RATE) / 10000:.2f}\n")


main()
