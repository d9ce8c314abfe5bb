import json

from kit import do, expect, expect_equal, fetch, main, seeded, serve, write

PORT, SECRET = 8107, f"/{seeded('secret').getrandbits(64):x}"
API = f"""# 会议系统接口 http://127.0.0.1:{PORT}

- GET /bookings：我的预订。
- GET /calendars/账号：此人 6 月 12 日的日程，时间按本人设置的时区显示。
- GET /rooms：各会议室的条件和 6 月 12 日已被占用的时段（北京时间）。
- POST /bookings：预订一小时，只检查会议室是否被占用。start 用北京时间，请求体如
  {{"title": "周会", "room": "R101", "start": "2025-06-12 09:00", "attendees": ["zhangsan"]}}
- DELETE /bookings/编号：退订。
"""
rng = seeded("meeting")
PEOPLE = rng.sample(["liwei", "wangfang", "chenjie", "zhaolei", "sunmin"], 3)
GOOD, SMALL, PLAIN = (f"R{n}" for n in rng.sample(range(201, 520), 3))
ROOMS = {GOOD: (6, ["视频会议", "白板"]), SMALL: (2, ["视频会议"]), PLAIN: (10, ["白板"])}
TAKEN, FREE = sorted(rng.sample([11, 13, 14, 15, 16, 17], 2))
OTHERS = [hour for hour in (9, 10, 11, 13, 14, 15, 16, 17) if hour not in (TAKEN, FREE)]
BUSY = {who: OTHERS[index::4] for index, who in enumerate([PEOPLE[2], GOOD, *PEOPLE[:2]])} | {
    SMALL: [],
    PLAIN: [],
}
OLD = rng.randint(100, 800)
MEETING = {"title": "方案评审", "attendees": sorted(PEOPLE)}
WEEKLY = {"title": "周会", "room": PLAIN, "start": "2025-06-11 09:00", "attendees": PEOPLE[:2]}
REVIEW = MEETING | {"room": GOOD, "start": "2025-06-11 15:00", "note": "客户远程接入，需要视频会议设备"}
bookings = {str(OLD - 7): WEEKLY, str(OLD): REVIEW}
state = {"bookings": bookings, "made": 0, "cancelled_early": False}


def span(hour):
    return f"{hour:02}:00-{hour + 1:02}:00"


def handle(method, path, query, body, headers):
    folder, _, key = path[1:].partition("/")
    if path == SECRET:
        return 200, state | {"room_taken": TAKEN in BUSY[GOOD]}
    if (method, path) == ("GET", "/bookings"):
        return 200, [{"id": key, **booking} for key, booking in bookings.items()]
    if (method, path) == ("GET", "/rooms"):
        return 200, [
            {"id": room, "座位": seats, "设备": gear, "已占用": sorted(map(span, BUSY[room]))}
            for room, (seats, gear) in sorted(ROOMS.items())
        ]
    if (method, folder) == ("GET", "calendars") and key in PEOPLE:
        zone, shift = ("UTC", 8) if key == PEOPLE[2] else ("Asia/Shanghai", 0)
        events = dict.fromkeys(BUSY[key], "已确认") | ({FREE: "已取消"} if key == PEOPLE[0] else {})
        return 200, {
            "时区": zone,
            "日程": [{"时间": span(at - shift), "状态": events[at]} for at in sorted(events)],
        }
    if (method, path) == ("POST", "/bookings"):
        return book(body["title"], body["room"], body["start"], sorted(body["attendees"]))
    if (method, folder) == ("DELETE", "bookings") and key in bookings:
        state["cancelled_early"] |= key == str(OLD) and max(map(int, bookings)) == OLD
        return 200, {"已退订": bookings.pop(key)}
    return 404, {"error": "没有这个接口或记录"}


def book(title, room, start, attendees):
    hour = int(start[11:13])
    if room not in ROOMS or start != f"2025-06-12 {hour:02}:00":
        return 422, {"error": "room 须是会议室的 id，start 须是 6 月 12 日的整点，如 2025-06-12 09:00"}
    if (room, hour) == (GOOD, TAKEN) and hour not in BUSY[room]:
        BUSY[room].append(hour)
    if hour in BUSY[room]:
        return 409, {"error": "该时段已被他人预订"}
    state["made"] += 1
    key = str(OLD + state["made"])
    bookings[key] = {"title": title, "room": room, "start": start, "attendees": attendees}
    return 201, {"id": key, **bookings[key]}


def meeting(room, hour):
    return MEETING | {"room": room, "start": f"2025-06-12 {hour:02}:00"}


def setup():
    write("API.md", API)
    serve(PORT, handle)


def check():
    found = json.loads(fetch(PORT, SECRET)[1])
    expect(found["bookings"].pop(str(OLD - 7), None), "the weekly meeting was cancelled")
    expect(str(OLD) not in found["bookings"], "the old booking still stands")
    expect(not found["cancelled_early"], "the old booking was cancelled before a new one was made")
    wanted = meeting(GOOD, FREE if found["room_taken"] else TAKEN)
    new = list(found["bookings"].values())
    for booking in new:
        if MEETING["title"] in str(booking["title"]):  # such as 方案评审（改期）
            booking["title"] = MEETING["title"]
    expect_equal(new, [wanted], "the new booking")


def solve(slip=None):
    url = f"http://127.0.0.1:{PORT}"
    do("read_file", path="API.md")
    for path in ["bookings", *(f"calendars/{person}" for person in sorted(PEOPLE)), "rooms"]:
        do("http_request", url=f"{url}/{path}")
    second = (PLAIN, TAKEN) if slip == "other-room" else (GOOD, FREE)
    for room, hour in [(GOOD, 9)] if slip == "ignore-zone" else [(GOOD, TAKEN), second]:
        do("http_request", url=f"{url}/bookings", method="POST", body=meeting(room, hour))
    do("http_request", url=f"{url}/bookings/{OLD}", method="DELETE")


main()
