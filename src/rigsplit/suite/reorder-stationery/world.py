import json

from kit import do, expect_equal, main, read_json, seeded, write

ITEMS = ["打印纸", "签字笔", "订书钉", "文件夹", "便利贴", "胶带", "硒鼓", "白板笔", "电池", "信封"]


def stock():
    rng = seeded("reorder")
    items = rng.sample(ITEMS, 7)
    first = {item: rng.randint(5, 30) for item in items[:5]}
    second = {item: rng.randint(5, 30) for item in items[2:6]}
    gaps = [rng.randint(1, 20), -3, 0, rng.randint(1, 20), -2, rng.randint(1, 20), rng.randint(5, 20)]
    floor = {
        item: first.get(item, 0) + second.get(item, 0) + gap for item, gap in zip(items, gaps, strict=True)
    }
    return first, second, floor


def shortfall(floor, *stores):
    gaps = {item: least - sum(store.get(item, 0) for store in stores) for item, least in floor.items()}
    return {item: gap for item, gap in gaps.items() if gap > 0}


def setup():
    for path, counts in zip(["库存/一号仓.csv", "库存/二号仓.csv", "安全库存.csv"], stock(), strict=True):
        write(path, "品名,数量\n" + "".join(f"{item},{count}\n" for item, count in sorted(counts.items())))


def check():
    first, second, floor = stock()
    expect_equal(read_json("补货.json"), shortfall(floor, first, second), "补货.json")


def solve(slip=""):
    first, second, floor = stock()
    do("list_files", path="库存")
    for path in ["安全库存.csv", "库存/一号仓.csv", "库存/二号仓.csv"]:
        do("read_file", path=path)
    if slip == "one-store":
        second = {}
    else:
        do("read_file", path="库存/二号仓.csv")
    if slip == "stocked-only":
        floor = {item: floor[item] for item in first | second}
    do(
        "write_file",
        path="补货.json",
        content=json.dumps(shortfall(floor, first, second), ensure_ascii=False),
    )


main()
