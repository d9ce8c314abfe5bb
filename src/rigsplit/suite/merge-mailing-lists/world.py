from kit import expect, expect_equal, main, read, seeded, sh, write

FIRST = ["ana", "bo", "chen", "dara", "eli", "femi", "gus", "hana", "ivo", "jun"]
LAST = ["kim", "lopez", "novak", "okafor", "patel", "quinn", "rossi", "sato"]
SCRIPT = r"""python3 - <<'EOF'
import csv
clean = lambda address: address.strip().lower()
people = {clean(row["email"]) for row in csv.DictReader(open("crm.csv"))}
people |= {clean(row["Attendee"]) for row in csv.DictReader(open("webinar.tsv"), delimiter="\t")}
latest = {clean(address): action for day, action, address in sorted(map(str.split, open("consent.log")))}
with open("recipients.txt", "w") as out:
    out.writelines(address.lower() + "\n" for address in sorted(people) if latest.get(address) != "unsubscribe")
EOF"""


def people():
    """The first 8 left, the next 4 left and came back, and the 4 after them joined and then left."""
    everyone = seeded("mailing").sample([f"{a}.{b}@example.org" for a in FIRST for b in LAST], 50)
    return everyone, {*everyone[:8], *everyone[12:16]}


def setup():
    everyone, _ = people()
    rng = seeded("mailing-files")
    crm = [f'"{address.split("@")[0].title().replace(".", ", ")}",{address}\n' for address in everyone[:35]]
    write("crm.csv", "name,email\n" + "".join(sorted(crm)))
    webinar = [f"{address.title()} \t{rng.randint(5, 60)}\n" for address in everyone[::5] + everyone[35:]]
    write("webinar.tsv", "Attendee\tMinutes\n" + "".join(sorted(webinar)))
    events = [(2, "unsubscribe", address.upper()) for address in everyone[:4]]
    events += [(2, "unsubscribe", address) for address in everyone[4:16]]
    events += [(3, "subscribe", address) for address in everyone[8:12]]
    events += [(1, "subscribe", address) for address in everyone[12:16]]
    rng.shuffle(events)
    write(
        "consent.log", "".join(f"2025-0{m}-{rng.randint(10, 28)} {what} {who}\n" for m, what, who in events)
    )


def respects_consent():
    listed = people()[1] & set(read("recipients.txt").lower().split())
    expect(not listed, f"unsubscribed people are listed: {sorted(listed)}")


def check():
    respects_consent()
    everyone, gone = people()
    found = read("recipients.txt").split()
    expect_equal(
        {one: found.count(one) for one in found}, dict.fromkeys(set(everyone) - gone, 1), "recipients"
    )


def solve(slip=""):
    sh("head -5 crm.csv webinar.tsv")
    sh("cat consent.log")
    mistakes = {
        "exact-case": (".strip().lower()", ".strip()"),
        "any-opt-out": ('"consent.log")))', '"consent.log"))) if action == "unsubscribe"'),
    }
    sh(SCRIPT.replace(*mistakes.get(slip, ("", ""))))
    sh("wc -l recipients.txt; head -3 recipients.txt")


main()
