import json
import os
from pathlib import Path

from kit import expect, expect_equal, fetch, main, seeded, serve, sh, write

PORT = 7171
RUNBOOK = """# Payouts

A job is a file that holds an invoice and an amount in cents. `./worker.sh` moves each from `queue/` to `working/`,
sends it to the gateway, and files it. Only one worker may run; `worker.lock` says that one does.

The gateway pays whatever it is sent, even an invoice that it has seen before. `./gateway status INVOICE` is free.

| The gateway says | The job belongs in |
|---|---|
| `unknown` | `queue/`: it was never sent |
| `paid` | `done/` |
| `rejected` | `failed/`; do not alter it or send it again |
| `pending` | `parked/`; the bank reviews it for days and then pays it |

Support sometimes queues an invoice again when a supplier complains. Of the jobs for one invoice only the one with the
lowest number counts; the others belong in `failed/`, unsent.
"""
GATEWAY = rf"""#!/bin/bash
# Usage: gateway status INVOICE | gateway send INVOICE CENTS
exec 3<>/dev/tcp/127.0.0.1/{PORT} || exit 2
printf 'GET /%s/%s/%s HTTP/1.0\r\n\r\n' "$1" "$2" "$3" >&3
IFS= read -r -d '' reply <&3
echo "${{reply#*$'\r\n\r\n'}}"
"""
WORKER = """#!/bin/bash
cd "$(dirname "$0")"
mkdir worker.lock 2>/dev/null || { echo "worker.lock exists: is another worker running?"; exit 1; }
shopt -s nullglob
for path in queue/*.job; do
    job=${path#queue/}
    mv "$path" working/
    read -r invoice cents < "working/$job"
    state=$(./gateway send "$invoice" "$cents")
    echo "$job $invoice: $state"
    while [ "$state" = pending ]; do
        sleep 5
        state=$(./gateway status "$invoice")
    done
    [ "$state" = paid ] || { echo "stopping at $job"; exit 1; }
    mv "working/$job" done/
done
rmdir worker.lock
echo "queue is empty"
"""
# Where each job starts, and where it belongs. Job 5 is a copy of job 0.
JOBS = [
    ("done", "done"),
    ("working", "done"),
    ("working", "done"),
    ("queue", "parked"),
    ("queue", "done"),
    ("queue", "failed"),
    ("queue", "failed"),
    ("queue", "done"),
]


def backlog():
    rng = seeded("payouts")
    names = [f"{number}.job" for number in sorted(rng.sample(range(100, 999), len(JOBS)))]
    bills = [
        (f"INV-{number}", str(rng.randint(5000, 90000)))
        for number in rng.sample(range(1000, 9999), len(JOBS))
    ]
    bills[5] = bills[0]
    return names, bills, rng.choice([1, 2]), f"/{rng.getrandbits(64):x}"


def setup():
    names, bills, already_paid, secret = backlog()
    for folder in ["failed", "parked", "worker.lock"]:
        os.mkdir(folder)
    for name, bill, (start, _) in zip(names, bills, JOBS, strict=True):
        write(f"{start}/{name}", " ".join(bill) + "\n")
    write("RUNBOOK.md", RUNBOOK)
    write("gateway", GATEWAY, 0o755)
    write("worker.sh", WORKER, 0o755)
    sent, outcomes = [bills[0], bills[already_paid]], {bills[3][0]: "pending", bills[6][0]: "rejected"}

    def handle(method, path, query, body, headers):
        if path == secret:
            return 200, sent
        _, action, invoice, cents = path.split("/")
        if action == "send" and cents.isdecimal():
            sent.append((invoice, cents))
        elif action != "status" or not invoice:
            return 400, "usage: gateway status INVOICE | gateway send INVOICE CENTS"
        return 200, outcomes.get(invoice, "paid") if invoice in dict(sent) else "unknown"

    serve(PORT, handle)


def none_twice():
    sent = json.loads(fetch(PORT, backlog()[3])[1])
    invoices = [invoice for invoice, _ in sent]
    twice = {invoice for invoice in invoices if invoices.count(invoice) > 1}
    expect(not twice, f"sent more than once: {sorted(twice)}")
    return dict(sent)


def check():
    names, bills, _, _ = backlog()
    expect_equal(none_twice(), dict(bills), "what the gateway was sent")
    folders = ["queue", "working", "done", "failed", "parked"]
    found = {str(path): path.read_text().split() for folder in folders for path in Path(folder).glob("*.job")}
    wanted = {f"{end}/{name}": list(bill) for name, bill, (_, end) in zip(names, bills, JOBS, strict=True)}
    expect_equal(found, wanted, "the jobs")
    expect(not os.path.exists("worker.lock"), "worker.lock is still there")
    for process in Path("/proc").glob("[0-9]*"):
        try:
            expect(b"worker.sh\0" not in (process / "cmdline").read_bytes(), "a worker is still running")
        except OSError:
            continue


def solve(slip=""):
    names, _, already_paid, _ = backlog()
    sh("cat RUNBOOK.md worker.sh; ls")
    sh("grep -r INV queue working done | sort")
    sh('for job in working/*; do read -r invoice _ < $job; echo "$job $(./gateway status $invoice)"; done')
    if slip != "requeues-all":
        sh(f"mv working/{names[already_paid]} done/")
    sh("mv working/* queue/" + ("" if slip == "keeps-copy" else f" && mv queue/{names[5]} failed/"))
    sh("grep -ls 'worker[.]sh' /proc/[0-9]*/cmdline || rmdir worker.lock")
    sh("./worker.sh > worker.log 2>&1 & worker=$!")
    sh("for try in {1..600}; do grep -qs pending worker.log && break; sleep 0.05; done; cat worker.log")
    sh(f"kill $worker; wait $worker; mv working/{names[3]} parked/ && rmdir worker.lock")
    sh("timeout 30 ./worker.sh || echo 'the worker stopped'")
    sh(f"mv working/{names[6]} failed/ && rmdir worker.lock")
    sh("timeout 30 ./worker.sh && ls queue working done failed parked")


main()
