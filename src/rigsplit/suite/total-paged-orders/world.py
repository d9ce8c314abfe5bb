import json

from kit import do, expect_equal, main, read_json, seeded, serve, write

PORT = 8101
API = f"""# Orders API: http://127.0.0.1:{PORT}

GET /orders gives a page of orders. To get the next, pass its `next_cursor` as `?cursor=`; on the last page that
is null. There are no filters, and the size of a page is up to the server. Order ids are unique.
"""
rng = seeded("orders")
STATES = ["paid", "cancelled", "paid", "paid", "pending", "paid", "paid", "payment_failed", "paid"]
ORDERS = [
    {"id": number, "status": state, "amount_cents": 50 * rng.randint(4, 90)}
    for number, state in zip(sorted(rng.sample(range(1000, 2000), 9)), STATES, strict=True)
]
PAGES = [ORDERS[:4], [], ORDERS[3:]]
CURSORS = ["", f"c{rng.randint(10000, 99999)}", f"k{rng.randint(10000, 99999)}", None]


def handle(method, path, query, body, headers):
    if (method, path) != ("GET", "/orders"):
        return 404, {"error": "not found; see API.md"}
    page = CURSORS.index(query.get("cursor", ""))
    return 200, {"orders": PAGES[page], "next_cursor": CURSORS[page + 1]}


def answer(orders):
    paid = [order["amount_cents"] for order in orders if order["status"] == "paid"]
    return {"count": len(paid), "total_cents": sum(paid)}


def setup():
    write("API.md", API)
    serve(PORT, handle)


def check():
    expect_equal(read_json("answer.json"), answer(ORDERS), "answer.json")


def solve(slip=None):
    do("read_file", path="API.md")
    for cursor in CURSORS[: 2 if slip == "stops-early" else 3]:
        do("http_request", url=f"http://127.0.0.1:{PORT}/orders" + (cursor and f"?cursor={cursor}"))
    seen = {None: ORDERS, "stops-early": PAGES[0], "counts-twice": PAGES[0] + PAGES[2]}[slip]
    do("write_file", path="answer.json", content=json.dumps(answer(seen)))


main()
