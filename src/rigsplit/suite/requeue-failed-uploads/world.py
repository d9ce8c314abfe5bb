import os

from kit import expect_equal, main, seeded, sh, tree, write

rng = seeded("uploads")
# The results of a file's attempts, in the older log and in the newer one.
HISTORIES = [
    ("成功", ""),
    ("", "成功"),
    ("失败", "成功"),
    ("", "超时 成功"),
    ("成功", "失败"),
    ("失败", ""),
    ("", "超时"),
]
FILES = {f"对账单-{n}.csv": HISTORIES[i % 7] for i, n in enumerate(rng.sample(range(1000, 9999), 28))}


def setup():
    os.mkdir("retry")
    for name in FILES:
        write(f"sent/{name}", f"{name}\n")
    for age, path in enumerate(["logs/upload.log.1", "logs/upload.log"]):
        lines = [f"心跳正常 队列长度={n % 17} 失败重连=0" for n in range(4000)]
        for name, history in FILES.items():
            results = history[age].split()
            for at, result in zip(sorted(rng.sample(range(300, 3700), len(results))), results, strict=True):
                lines.insert(at, f"上传结束 文件={name} 结果={result}")
        stamped = (
            f"2025-08-1{age} {n // 3600:02}:{n // 60 % 60:02}:{n % 60:02} {line}\n"
            for n, line in enumerate(lines)
        )
        write(path, "".join(stamped))


def check():
    failed = {name for name, history in FILES.items() if " ".join(history).split()[-1] != "成功"}
    expect_equal(tree("retry"), {name: f"{name}\n" for name in failed}, "retry/")
    expect_equal(tree("sent"), {name: f"{name}\n" for name in FILES.keys() - failed}, "sent/")


def solve(careless=False):
    sh("ls sent; wc logs/*; head -n 3 logs/*")
    sh("grep -v 心跳 logs/*")
    logs = "logs/*" if careless else "logs/upload.log.1 logs/upload.log"
    sh(
        "declare -A last; while read -r _ _ _ file result; do last[${file#*=}]=${result#*=}; done"
        f' <<< "$(grep -h 上传结束 {logs})"\n'
        'for file in "${!last[@]}"; do [[ ${last[$file]} == 成功 ]] || mv "sent/$file" retry/; done; ls retry'
    )


main()
