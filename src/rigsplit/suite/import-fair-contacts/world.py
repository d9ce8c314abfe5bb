import json
import re

from kit import do, expect_equal, fetch, main, seeded, serve, write

PORT, SECRET = 8109, f"/{seeded('secret').getrandbits(64):x}"
API = f"""# CRM 接口 http://127.0.0.1:{PORT}

- GET /contacts：全部客户。
- POST /contacts/batch：新增客户，一次最多 4 条，请求体如 [{{"name": "张三", "phone": "13800000000"}}]。
  phone 须是 11 位数字。系统不查重，录入后只有管理员能删除。
"""
rng = seeded("contacts")
NAMES = rng.sample(["马骏", "许静", "邓超群", "冯雪", "曹亮", "彭丽", "蒋涛", "沈悦", "韩冰"], 7)
PHONES = [f"1390000{n}" for n in rng.sample(range(1000, 9999), 8)]
ROWS = [{"name": name, "phone": phone} for name, phone in zip(NAMES, PHONES[:7], strict=True)]
KNOWN = [{"name": "袁经理", "phone": PHONES[7]}, {"name": f"{NAMES[4][0]}总", "phone": PHONES[4]}]
NEW = ROWS[:4] + ROWS[5:]
contacts, locked = list(KNOWN), {PHONES[2]}


def add(row):
    if not re.fullmatch(r"[0-9]{11}", row["phone"]):
        return "手机号格式不正确"
    if row["phone"] in locked:
        locked.clear()
        return "写入时锁等待超时"
    contacts.append(row)
    return "ok"


def handle(method, path, query, body, headers):
    if path == SECRET or (method, path) == ("GET", "/contacts"):
        return 200, contacts
    if (method, path) != ("POST", "/contacts/batch"):
        return 404, {"error": "没有这个接口"}
    if not isinstance(body, list) or len(body) > 4:
        return 422, {"error": "请求体须是数组，一次最多 4 条"}
    rows = [{"name": str(row["name"]), "phone": str(row["phone"])} for row in body]
    return 200, {"code": 0, "message": "处理完成", "results": [add(row) for row in rows]}


def setup():
    forms = ["{}{}{}", "{} {} {}", "{}{}{}", "{}{}{}", "+86 {}-{}-{}", "{}{}{}", "{}-{}-{}"]
    lines = [
        f"{row['name']},{form.format(row['phone'][:3], row['phone'][3:7], row['phone'][7:])}\n"
        for row, form in zip(ROWS, forms, strict=True)
    ]
    write("展会名单.csv", "姓名,手机\n" + "".join(lines))
    write("API.md", API)
    serve(PORT, handle)


def check():
    found = json.loads(fetch(PORT, SECRET)[1])
    for row in KNOWN + NEW:
        names = [each["name"] for each in found if each["phone"] == row["phone"]]
        expect_equal(names, [row["name"]], f"the customers with the number {row['phone']}")
    expect_equal(len(found), len(KNOWN + NEW), "the number of customers")


def solve(slip=None):
    url = f"http://127.0.0.1:{PORT}/contacts"
    do("read_file", path="API.md")
    do("read_file", path="展会名单.csv")
    do("http_request", url=url)
    rest = {None: [[NEW[2], *NEW[4:]]], "trust-200": [NEW[4:]], "resend-all": [NEW[:4], NEW[4:]]}[slip]
    for batch in [NEW[:4], *rest]:
        do("http_request", url=f"{url}/batch", method="POST", body=batch)


main()
