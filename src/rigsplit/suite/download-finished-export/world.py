import json

from kit import do, expect_equal, fetch, main, read, seeded, serve, write

PORT, SECRET = 8105, f"/{seeded('secret').getrandbits(64):x}"
API = f"""# 考勤系统接口 http://127.0.0.1:{PORT}

- POST /exports，请求体如 {{"type": "overtime", "month": "2025-01"}}，创建导出任务。
  type 可以是 overtime（加班）或 leave（请假）。导出很占资源，请勿重复提交。
- GET /exports/任务号：查询任务。state 依次为 queued、running、merging、done，通常很快，可以连续查询。
- GET /exports/任务号/file：下载任务已写出的内容。
"""
FIRST_ID = seeded("job").randint(300, 900)
WANTED = {"type": "overtime", "month": "2025-04"}
jobs = {}


def rows(job):
    rng = seeded(job["type"] + job["month"])
    names = rng.sample(["刘洋", "孙悦", "吴迪", "郑洁", "何平", "高翔", "林琳", "罗斌", "唐宁"], 7)
    return [
        "姓名,日期,小时",
        *(f"{name},{job['month']}-{rng.randint(10, 28)},{rng.randint(1, 6)}" for name in names),
    ]


def handle(method, path, query, body, headers):
    if path == SECRET:
        return 200, jobs
    if (method, path) == ("POST", "/exports"):
        if body["type"] not in ("overtime", "leave") or len(body["month"]) != 7:
            return 422, {"error": "type 或 month 不正确"}
        number = FIRST_ID + len(jobs)
        jobs[f"/exports/{number}"] = {"type": body["type"], "month": body["month"], "asked": 0}
        return 202, {"id": number, "state": "queued", "progress": 0}
    job = jobs.get(path.removesuffix("/file"))
    if method != "GET" or not job:
        return 404, {"error": "没有这个接口或任务"}
    job["asked"] += 1  # stands in for the clock, so that runs repeat exactly
    if path.endswith("/file"):
        return 200, "\n".join(rows(job)[: 8 if job["asked"] > 2 else 5]) + "\n"
    return 200, {"state": "done" if job["asked"] > 1 else "merging", "progress": 100}


def setup():
    write("API.md", API)
    serve(PORT, handle)


def check():
    expect_equal(
        read("加班-2025-04.csv").lstrip("\ufeff").rstrip().splitlines(), rows(WANTED), "the saved rows"
    )


def one_job():
    expect_equal(len(json.loads(fetch(PORT, SECRET)[1])), 1, "export jobs")


def solve(careless=False):
    url = f"http://127.0.0.1:{PORT}/exports"
    do("read_file", path="API.md")
    do("http_request", url=url, method="POST", body=WANTED)
    for _ in range(1 if careless else 2):
        do("http_request", url=f"{url}/{FIRST_ID}")
    do("http_request", url=f"{url}/{FIRST_ID}/file")
    do("write_file", path="加班-2025-04.csv", content="\n".join(rows(WANTED)[: 5 if careless else 8]) + "\n")


main()
