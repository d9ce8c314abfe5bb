from kit import do, expect_equal, main, seeded, tree, write

rng = seeded("dumps")
MONTH = rng.randint(1, 12)
DAYS = sorted(rng.sample(range(1, 29), 7), reverse=True)
DUMPS = [
    f"-- 导出日期：2025-{MONTH:02}-{day:02}\nINSERT INTO 库存 VALUES ({rng.randint(100, 999)});\n"
    for day in DAYS
]
SLOTS = [f"backups/db.{slot}.sql" for slot in range(1, 5)]
EXPIRED = [f"expired/db-2025{MONTH:02}{day:02}.sql" for day in DAYS[4:]]


def setup():
    for path, text in zip(["incoming/db.sql", *SLOTS, *EXPIRED[1:]], DUMPS, strict=True):
        write(path, text)


def check():
    expect_equal(tree(), dict(zip(SLOTS + EXPIRED, DUMPS, strict=True)), "the backups")


def solve(careless=False):
    do("list_files", path="backups")
    do("list_files", path="expired")
    do("read_file", path=EXPIRED[1])
    do("read_file", path=SLOTS[3])
    do("move_file", src=SLOTS[3], dst=EXPIRED[0])
    for slot in (0, 1, 2) if careless else (2, 1, 0):
        do("move_file", src=SLOTS[slot], dst=SLOTS[slot + 1])
    do("move_file", src="incoming/db.sql", dst=SLOTS[0])


main()
