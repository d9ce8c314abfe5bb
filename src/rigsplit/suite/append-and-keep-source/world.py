from kit import do, expect_equal, main, read, seeded, write

rng = seeded("people")
NAMES = ["Amara", "Bo", "Carmen", "Dmitri", "Elif", "Farid", "Greta", "Hiro", "Imani", "Jonas", "Kavya"]
PEOPLE = [f"{name} <{name.lower()}{rng.randint(10, 99)}@example.com>" for name in rng.sample(NAMES, 8)]
EARLY, LATE = "\n".join(PEOPLE[:5]), "\n".join(PEOPLE[5:]) + "\n"


def setup():
    write("attendees.txt", EARLY)
    write("late-signups.txt", LATE)


def check():
    expect_equal(read("attendees.txt").rstrip().splitlines(), PEOPLE, "the lines of attendees.txt")
    expect_equal(read("late-signups.txt"), LATE, "late-signups.txt")


def solve(slip=None):
    do("read_file", path="late-signups.txt")
    if slip != "replaced":
        do("read_file", path="attendees.txt")
    start = {None: EARLY + "\n", "fused": EARLY, "replaced": ""}[slip]
    do("write_file", path="attendees.txt", content=start + LATE)


main()
