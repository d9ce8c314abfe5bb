from kit import expect_equal, main, read, seeded, sh, write

MESSAGES = {
    "INFO": ["GET /orders 200", "cache refreshed", "POST /cart 201", "recovered from ERROR state"],
    "WARN": ["slow query on orders", "upstream replied ERROR 502, will retry"],
    "ERROR": ["payment declined by gateway", "query failed\n    ERROR: deadlock detected"],
}


def entries():
    rng = seeded("error-times")
    seconds = sorted(rng.sample(range(86400), 3000))
    levels = rng.choices(list(MESSAGES), [90, 9, 1], k=3000)
    levels[1500:1502], seconds[1501] = ["ERROR", "ERROR"], seconds[1500]
    return [
        (f"{at // 3600:02}:{at // 60 % 60:02}:{at % 60:02}", level, rng.choice(MESSAGES[level]))
        for at, level in zip(seconds, levels, strict=True)
    ]


def setup():
    write(
        "service.log",
        "".join(f"2025-03-11 {at} {level:5} shop-api: {text}\n" for at, level, text in entries()),
    )


def check():
    wanted = [at for at, level, _ in entries() if level == "ERROR"]
    expect_equal(read("error_times.txt").split(), wanted, "error_times.txt")


def solve(slip=""):
    pattern = "ERROR" if slip == "any-mention" else "^[^ ]+ [^ ]+ ERROR "
    sh("wc -l service.log; head -5 service.log")
    sh("grep ERROR service.log | head -20")
    sh(f"grep -E '{pattern}' service.log | cut -d' ' -f2 {'| uniq ' * (slip == 'unique')}> error_times.txt")
    sh("wc -l error_times.txt; head -3 error_times.txt")


main()
