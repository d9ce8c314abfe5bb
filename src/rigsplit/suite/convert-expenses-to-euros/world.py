from collections import Counter

from kit import expect_equal, main, read_json, seeded, sh, write

POLICY = """# Travel expenses

- A claim is converted at the rate for the day it was spent. Where no rate was published for that day, the last one
  published before it applies.
- Each claim is rounded to the cent on its own, with half a cent going up.
- Claims paid with the company card are not reimbursed.
"""
SCRIPT = """python3 - <<'EOF'
import collections, csv, json
from decimal import ROUND_HALF_UP, Decimal
rates = collections.defaultdict(dict, EUR={"": 1})
for row in list(csv.DictReader(open("rates.csv"))):
    rates[row["currency"]][row["date"]] = Decimal(row["eur"]) / int(row["units"])
totals = collections.Counter()
for row in csv.DictReader(open("expenses.csv")):
    if row["paid_with"] != "company card":
        known = rates[row["currency"]]
        cents = Decimal(row["amount"]) * known[max(day for day in known if day <= row["date"])] * 100
        totals[row["employee"]] += int(cents.quantize(1, ROUND_HALF_UP))
json.dump(totals, open("reimburse.json", "w"))
EOF"""
OPEN_DAYS = [day for day in range(1, 31) if day % 7 not in (5, 6) and day not in (18, 21)]


def books():
    """Rates are in ten-thousandths of a euro, and amounts in hundredths of the quoted unit."""
    rng = seeded("expenses")
    usual = {"USD": 9200, "GBP": 11700, "JPY": 6200}
    rates = {(day, code): usual[code] + rng.randint(-150, 150) for day in OPEN_DAYS for code in usual}
    staff, corrected = ["ana", "bo", "chen", "dara", "eli"], rng.choice(OPEN_DAYS)
    days = [(rng.randint(1, 30), rng.choice([*usual, "EUR"]), rng.random() < 0.8) for _ in range(60)]
    days += [(corrected, "GBP", True), (21, "JPY", True)]
    claims = [(day, rng.choice(staff), code, rng.randint(900, 40000), own) for day, code, own in days]
    return rates, corrected, sorted(claims)


def setup():
    rates, corrected, claims = books()
    lines = ["date,currency,units,eur,note"]
    for (day, code), rate in rates.items():
        printed = rate + 900 * ((day, code) == (corrected, "GBP"))
        lines.append(f"2025-04-{day:02},{code},{100 if code == 'JPY' else 1},{printed / 10000:.4f},")
    lines.append(
        f"2025-04-{corrected:02},GBP,1,{rates[corrected, 'GBP'] / 10000:.4f},corrects the earlier row"
    )
    write("rates.csv", "\n".join([*lines, ""]))
    lines = ["date,employee,currency,amount,paid_with"]
    for day, who, code, amount, own in claims:
        shown = amount if code == "JPY" else f"{amount / 100:.2f}"
        lines.append(f"2025-04-{day:02},{who},{code},{shown},{'own money' if own else 'company card'}")
    write("expenses.csv", "\n".join([*lines, ""]))
    write("POLICY.md", POLICY)


def check():
    rates, _, claims = books()
    wanted = Counter()
    for day, who, code, amount, own in claims:
        rate = rates.get((max(each for each in OPEN_DAYS if each <= day), code), 10000)
        if own:
            wanted[who] += (amount * rate + 5000) // 10000
    expect_equal(read_json("reimburse.json"), dict(wanted), "reimburse.json")


def solve(slip=""):
    sh("ls; cat POLICY.md")
    sh("head expenses.csv; cut -d, -f5 expenses.csv | sort | uniq -c")
    sh("cat rates.csv")
    mistakes = {
        "per-unit": (' / int(row["units"])', ""),
        "first-rate": ('"rates.csv")))', '"rates.csv")))[::-1]'),
    }
    sh(SCRIPT.replace(*mistakes.get(slip, ("", ""))))
    sh("cat reimburse.json")


main()
