from kit import expect, expect_equal, main, read, seeded, sh, write

DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"]
COMMAND = "/opt/bin/weekly-report --full > /var/log/weekly-$(date +%F).log"
OLD = "0 2 * * 3 /opt/bin/weekly-report"
HEAD = "# 服务器时区是 UTC；这台机器的 cron 不支持 CRON_TZ。\n"
OTHERS = [
    "MAILTO=ops@example.com",
    "*/10 * * * * /opt/bin/sync-orders",
    r"0 18 * * * /opt/bin/backup /srv/backup/$(date +\%Y\%m\%d)",
    "0 4 * * 3 /opt/bin/weekly-report-cleanup",
]


def request():
    """The minute, hour and weekdays in Beijing."""
    rng = seeded("cron")
    return rng.randrange(5, 60, 5), rng.randint(1, 7), [1, rng.randint(3, 6)]


def setup():
    minute, hour, days = request()
    when = "和".join(f"周{'日一二三四五六'[day]}" for day in days)
    write("crontab", HEAD + "\n".join([*OTHERS[:2], OLD, *OTHERS[2:], ""]))
    write(
        "工单.txt",
        f"周报改成每{when}的北京时间早上 {hour}:{minute:02} 生成，原来的时间不要再跑了。\n"
        f"命令也换一下（只写一条定时任务），在终端里试过是好的：\n\n    {COMMAND}\n",
    )


def new_entry():
    lines = [" ".join(line.split()) for line in read("crontab").splitlines()]
    active = [line for line in lines if line and not line.startswith("#")]
    expect_equal([line for line in active if line in OTHERS], OTHERS, "别的任务")
    return [line for line in active if line not in OTHERS]


def check():
    minute, hour, days = request()
    added = new_entry()
    expect(len(added) == 1, f"周报应恰好有一条定时任务，现在是：{added}")
    fields = added[0].split(None, 5)
    expect(len(fields) == 6, f"不是完整的定时任务：{added[0]}")
    expect_equal([field.zfill(2) for field in fields[:2]], [f"{minute:02}", str(hour + 16)], "分和时（UTC）")
    expect_equal(fields[2:4], ["*", "*"], "日和月")
    numbers = {"7": "0"} | {name: str(number) for number, name in enumerate(DAYS)}
    found = {numbers.get(day, day) for day in fields[4].lower().split(",")}
    expect_equal(sorted(found), [str(day - 1) for day in days], "星期（UTC）")
    unquoted = fields[5].replace('"', "").replace("'", "").replace("> ", ">")
    expect_equal(unquoted, COMMAND.replace("%", r"\%").replace("> ", ">"), "命令")
    expect(read("crontab").endswith("\n"), "最后一行没有换行符，cron 不会接受")


def solve(slip=""):
    minute, hour, days = request()
    weekdays = ",".join(str(day - (slip != "same-day")) for day in days)
    command = COMMAND if slip == "bare-percent" else COMMAND.replace("%", r"\%")
    sh("cat 工单.txt crontab")
    sh("sed -i '/weekly-report$/d' crontab")
    sh(f"cat >> crontab <<'EOF'\n{minute} {hour + 16} * * {weekdays} {command}\nEOF")
    sh("cat crontab")


main()
