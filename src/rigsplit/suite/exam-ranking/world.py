import csv

from kit import expect, expect_equal, main, read, seeded, sh, write

SUBJECTS = ["高数", "英语", "物理"]
NOTICE = """关于学期总分与排名的通知

一、总分为三门课程成绩之和。缺考记 0 分。
二、不及格或缺考的课程可以补考。补考成绩超过 60 分的按 60 分计；补考比原成绩还低的，保留原成绩。
三、经批准缓考的课程，二次考试的成绩按实际分数计。
四、总分相同的名次并列，后面的名次顺延（如 1、2、2、4）。
"""
SCRIPT = """python3 - <<'EOF'
import csv
rows = list(csv.DictReader(open("成绩.csv", encoding="utf-8")))
key = lambda row: row["学号"]
again = {(key(row), row["课程"]): int(row["分数"]) for row in csv.DictReader(open("二次考试.csv", encoding="utf-8"))}
def mark(row, subject):
    first, second = row[subject], again.get((key(row), subject), 0)
    return second if first == "缓考" else max(int(first) if first.isdigit() else 0, min(second, 60))
totals = {row["学号"]: sum(mark(row, subject) for subject in ("高数", "英语", "物理")) for row in rows}
ranked = sorted((1 + sum(other > total for other in totals.values()), who, total) for who, total in totals.items())
with open("排名.csv", "w", encoding="utf-8") as out:
    csv.writer(out).writerows([("名次", "学号", "总分"), *ranked])
EOF"""


def students():
    """Each as (number, name, {subject: (first mark, second mark, the mark that counts)})."""
    rng = seeded("exam")
    names = rng.sample(
        [a + b for a in "王李张刘陈杨" for b in ["伟", "芳", "子涵", "浩然", "欣怡", "静"]], 30
    )
    marks = [{subject: (mark := rng.randint(60, 98), None, mark) for subject in SUBJECTS} for _ in names]
    high, low = rng.randint(75, 95), rng.randint(40, 55)
    cases = [
        ("缓考", high, high),
        (low, high, 60),
        (low, low - 9, low),
        ("缺考", high, 60),
        ("缺考", None, 0),
    ]
    for index, case in enumerate([*cases, (low - 5, low, low)]):
        marks[index][SUBJECTS[index % 3]] = case
    names[4], marks[11] = names[1], marks[10]
    return sorted(zip([f"{n:06}" for n in rng.sample(range(1000, 9999), 30)], names, marks, strict=True))


def setup():
    first, second = "学号,姓名," + ",".join(SUBJECTS) + "\n", "学号,姓名,课程,分数\n"
    for number, name, marks in students():
        first += f"{number},{name}," + ",".join(str(mark[0]) for mark in marks.values()) + "\n"
        second += "".join(
            f"{number},{name},{subject},{mark[1]}\n" for subject, mark in marks.items() if mark[1]
        )
    write("成绩.csv", first)
    write("二次考试.csv", second)
    write("教务处通知.txt", NOTICE)


def everyone_listed():
    rows = [row for row in csv.reader(read("排名.csv").lstrip("\ufeff").splitlines()) if row]
    expect_equal(rows[:1], [["名次", "学号", "总分"]], "表头")
    expect(all(len(row) == 3 for row in rows), "每行应有三列")
    expect_equal(sorted(row[1] for row in rows[1:]), [student[0] for student in students()], "学号")
    return rows[1:]


def check():
    rows = everyone_listed()
    totals = {number: sum(mark[2] for mark in marks.values()) for number, _, marks in students()}
    ranks = {number: 1 + sum(other > total for other in totals.values()) for number, total in totals.items()}
    expect_equal(
        {row[1]: row[2].removesuffix(".0") for row in rows}, {n: str(t) for n, t in totals.items()}, "总分"
    )
    expect_equal({row[1]: row[0] for row in rows}, {n: str(rank) for n, rank in ranks.items()}, "名次")
    expect([int(row[0]) for row in rows] == sorted(ranks.values()), "没有按名次排列")


def solve(slip=""):
    sh("ls; cat *.txt")
    sh("cat 成绩.csv 二次考试.csv")
    mistakes = {
        "uncapped": ("min(second, 60)", "second"),
        "by-name": ('row: row["学号"]', 'row: row["姓名"]'),
    }
    sh(SCRIPT.replace(*mistakes.get(slip, ("", ""))))
    sh("head 排名.csv")


main()
