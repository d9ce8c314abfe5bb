from kit import do, expect_equal, main, seeded, tree, write

rng = seeded("logs")
MONTHS = sorted(rng.sample(range(1, 7), 2))
DAY_FIRST = rng.random() < 0.5
STAYING = {
    "logs/api.log": "2025-12-30T08:00:02 INFO listening\n",
    "logs/log-formats.txt": "Every line starts with an ISO 8601 time. Logs rotate at midnight.\n",
}
ROTATED = {}  # name → (month, day, text)
for month in MONTHS:
    for service, day in [("api", rng.randint(13, 28)), ("billing", rng.randint(7, 12))]:
        pair = f"{day:02}-{month:02}" if DAY_FIRST else f"{month:02}-{day:02}"
        name = f"api-2025-{month:02}-{day}.log" if service == "api" else f"billing-{pair}-2025.log"
        text = f"2025-{month:02}-{day:02}T09:15:00 INFO {service} handled {rng.randint(100, 999)} requests\n"
        ROTATED[name] = month, day, text


def setup():
    for path, text in (STAYING | {f"logs/{name}": log[2] for name, log in ROTATED.items()}).items():
        write(path, text)


def check():
    archived = {f"2025-{month:02}/{name}": text for name, (month, _, text) in ROTATED.items()}
    expect_equal(tree("archive"), archived, "archive/")
    expect_equal({f"logs/{name}": text for name, text in tree("logs").items()}, STAYING, "logs/")


def solve(careless=False):
    do("list_files", path="logs")
    folders = {}
    for name, (month, day, _) in ROTATED.items():
        ambiguous = name.startswith("billing")
        if ambiguous and not careless:
            do("read_file", path=f"logs/{name}")
        folders[name] = f"archive/2025-{day if ambiguous and careless else month:02}"
    for folder in sorted(set(folders.values())):
        do("create_dir", path=folder)
    for name, folder in folders.items():
        do("move_file", src=f"logs/{name}", dst=f"{folder}/{name}")


main()
