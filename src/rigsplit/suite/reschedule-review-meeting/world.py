import json

from kit import do, expect, expect_equal, fetch, main, seeded, serve, write

PORT, SECRET = 8107, f"/{seeded('secret').getrandbits(64):x}"
rng = seeded("meeting")
ME, REMOTE, LEAD, MEMBER = rng.sample(["liwei", "wangfang", "chenjie", "zhaolei", "sunmin", "hejing"], 4)
API = f"""# 会议系统接口 http://127.0.0.1:{PORT}

- GET /bookings：我（{ME}）的预订。
- GET /groups/组名：以 @ 开头的参会人是群组。
- GET /calendars/账号：此人的日程，时间按本人设置的时区显示。
- GET /rooms：各会议室的条件和 6 月 12 日已被占用的时段（北京时间）。
- POST /bookings：预订一小时，不检查参会人的日程。start 用北京时间，请求体如
  {{"title": "周会", "room": "R101", "start": "2025-06-12 09:00", "attendees": ["zhangsan", "@sales"]}}
- DELETE /bookings/编号：退订，不能恢复。可选参数：date=YYYY-MM-DD。
"""
GROUPS = {"arch": [LEAD, "@arch-qa"], "arch-qa": [MEMBER, ME]}
LARGE, SNUG, TINY, PLAIN = (f"R{n}" for n in rng.sample(range(201, 520), 4))
ROOMS = {
    LARGE: (6, ["视频会议", "白板"]),
    SNUG: (3, ["视频会议"]),
    TINY: (2, ["视频会议"]),
    PLAIN: (6, ["投影", "白板"]),
}
# Every hour before FREE looks free to someone who misses one thing.
FREE, SPARE = rng.choice([(16, 17), (17, rng.choice([9, 10, 11]))])
ABROAD, FORTNIGHT, MOVED, OVERRUN, *LAST = rng.sample(
    sorted({9, 10, 11, 13, 14, 15, 16, 17} - {FREE, SPARE}), 6
)
TAKEN, STALE = sorted(LAST)
BUSY = {LARGE: [FREE], SNUG: [TAKEN, SPARE], TINY: [ABROAD], PLAIN: [MOVED]}
if SPARE < FREE:
    BUSY[LARGE].append(SPARE)


def span(hour, start=0, end=60):
    return "-".join("{:02}:{:02}".format(*divmod(hour * 60 + minute, 60)) for minute in (start, end))


def event(title, date, time, **more):
    return {"主题": title, "日期": f"2025-{date}", "时间": time, "状态": "已确认"} | more


CALENDARS = {
    ME: [
        event("需求梳理", "05-15", span(FORTNIGHT), 重复="每两周"),
        event("面试", "06-12", span(FREE), 状态="已取消"),
        event("周报", "06-13", span(TAKEN)),
    ],
    REMOTE: [
        event("客户电话", "06-12", span(ABROAD, -150, -90)),
        event("迭代回顾", "05-22", span(FREE, -150, -90), 重复="每两周"),
    ],
    LEAD: [
        event("一对一", "05-08", span(TAKEN), 重复="每周，共 5 次"),
        event("预算沟通", "06-12", span(OVERRUN, 45, 60)),
        event("架构例会", "04-03", span(FREE), 重复="每周", 例外=["05-01 取消", "06-12 改到 06-13"]),
    ],
    MEMBER: [
        event("缺陷分诊", "04-08", span(MOVED), 重复="每周", 例外=["05-06 取消", "06-10 改到 06-12"]),
        event("发布值守", "03-13", span(FREE), 重复="每四周"),
    ],
}
OLD = rng.randint(100, 800)
MEETING = {"title": "方案评审", "attendees": [ME, REMOTE, "@arch"]}
WEEKLY = {"title": "周会", "room": PLAIN, "start": "2025-06-11 09:00", "attendees": [ME, LEAD]}
REVIEW = MEETING | {"room": LARGE, "start": "2025-06-11 15:00", "dates": ["2025-06-11", "2025-06-25"]}
REVIEW["note"] = f"{REMOTE} 在班加罗尔，要用视频会议设备接入；到场的人都要有座位"
bookings = {str(OLD - 7): WEEKLY, str(OLD): REVIEW}
state = {"bookings": bookings, "made": 0, "cancelled_early": False, "overtaken": False}


def handle(method, path, query, body, headers):
    folder, _, key = path[1:].partition("/")
    if path == SECRET:
        return 200, state
    if (method, path) == ("GET", "/bookings"):
        return 200, [{"id": key, **booking} for key, booking in bookings.items()]
    if (method, path) == ("GET", "/rooms"):
        return 200, [
            {"id": room, "座位": seats, "设备": gear, "已占用": sorted(map(span, BUSY[room]))}
            for room, (seats, gear) in sorted(ROOMS.items())
        ]
    if (method, folder) == ("GET", "groups") and key.lstrip("@") in GROUPS:
        return 200, GROUPS[key.lstrip("@")]
    if (method, folder) == ("GET", "calendars") and key in CALENDARS:
        return 200, {"时区": "Asia/Kolkata" if key == REMOTE else "Asia/Shanghai", "日程": CALENDARS[key]}
    if (method, path) == ("POST", "/bookings"):
        return book(body["title"], body["room"], body["start"], [str(name) for name in body["attendees"]])
    if (method, folder) == ("DELETE", "bookings") and key in bookings:
        return cancel(key, query.get("date"))
    return 404, {"error": "没有这个接口或记录"}


def book(title, room, start, attendees):
    hour, more = int(start[11:13]), {}
    if room not in ROOMS or start != f"2025-06-12 {hour:02}:00":
        return 422, {"error": "room 须是会议室的 id，start 须是 6 月 12 日的整点，如 2025-06-12 09:00"}
    if (room, hour) == (LARGE, TAKEN) and not state["overtaken"]:
        state["overtaken"] = True
        BUSY[LARGE].append(TAKEN)
        for who, title_there, at in ((LEAD, "故障复盘", TAKEN), (MEMBER, "故障复盘：补测", STALE)):
            CALENDARS[who].append(event(title_there, "06-12", span(at)))
        room, more = PLAIN, {"调剂": f"{LARGE} 刚被 @arch 的“故障复盘”订走，已换到同样大小的会议室"}
    if hour in BUSY[room]:
        return 409, {"error": "该时段已被预订"}
    BUSY[room].append(hour)
    state["made"] += 1
    key = str(OLD + state["made"])
    bookings[key] = {"title": title, "room": room, "start": start, "attendees": attendees}
    return 201, {"id": key, "状态": "预订成功", **bookings[key], **more}


def cancel(key, date):
    booking = bookings[key]
    dates = booking.get("dates", [booking["start"][:10]])
    if date and date not in dates:
        return 404, {"error": "这个预订在那天没有场次"}
    if key == str(OLD):
        ready = any(int(new) > OLD and bookings[new]["room"] in (LARGE, SNUG) for new in bookings)
        state["cancelled_early"] |= not ready
    if int(key) > OLD:
        BUSY[booking["room"]].remove(int(booking["start"][11:13]))
    if left := [each for each in dates if date and each != date]:
        booking |= {"dates": left, "start": left[0] + booking["start"][10:]}
    else:
        del bookings[key]
    return 200, {"已退订": [date] if date else dates}


def people(names):
    return {
        who for name in names for who in (people(GROUPS.get(name[1:], [])) if name[:1] == "@" else [name])
    }


def setup():
    write("API.md", API)
    serve(PORT, handle)


def check():
    found = json.loads(fetch(PORT, SECRET)[1])
    expect(found["bookings"].pop(str(OLD - 7), None), "the weekly meeting was cancelled")
    expect_equal(found["bookings"].pop(str(OLD), {}).get("dates"), ["2025-06-25"], "the old booking's dates")
    expect(not found["cancelled_early"], "the old booking was cancelled before a suitable new one was made")
    expect_equal(len(found["bookings"]), 1, "the number of new bookings")
    (new,) = found["bookings"].values()
    room, hour = (SNUG, FREE) if found["overtaken"] else (LARGE, TAKEN)
    expect_equal([new["room"], new["start"]], [room, f"2025-06-12 {hour:02}:00"], "the new booking")
    expect(MEETING["title"] in str(new["title"]), "the new booking has another title")
    expect_equal(people(new["attendees"]), set(CALENDARS), "the attendees")


def solve(slip=None):
    def call(method, path, **more):
        do("http_request", url=f"http://127.0.0.1:{PORT}/{path}", method=method, **more)

    def reserve(room, hour):
        call("POST", "bookings", body=MEETING | {"room": room, "start": f"2025-06-12 {hour:02}:00"})

    do("read_file", path="API.md")
    for path in [
        "bookings",
        "groups/arch",
        "groups/arch-qa",
        *(f"calendars/{who}" for who in CALENDARS),
        "rooms",
    ]:
        call("GET", path)
    reserve(
        LARGE,
        {"ignore-zone": ABROAD, "ignore-repeats": FORTNIGHT, "ignore-exceptions": MOVED}.get(slip, TAKEN),
    )
    if slip in (None, "stale-calendars", "cancel-series"):
        call("DELETE", f"bookings/{OLD + 1}")
        if slip == "stale-calendars":
            reserve(LARGE, STALE)
        else:
            for who in (LEAD, MEMBER, ME):
                call("GET", f"calendars/{who}")
            reserve(SNUG, FREE)
    call("DELETE", f"bookings/{OLD}" + ("" if slip == "cancel-series" else "?date=2025-06-11"))


main()
