"""Fills a database with every kind of record, and dumps it. Run it in a checkout of the release itself:

    PYTHONPATH=. python make_dump.py FORMAT OUTPUT_FOLDER DOCKER_IMAGE

Models are scripted. A dump of a released format is never edited or made again.
"""

import json
import lzma
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

from rigsplit.core import trace
from rigsplit.core.frozen import Frozen
from rigsplit.core.score import Mark
from rigsplit.store import Store
from tests.support.endpoint import Endpoint, call, error, say, think, turn
from tests.support.harbor import harbor_task
from tests.support.project import Project, sh

FORMAT, OUTPUT, IMAGE = int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3]
PRICE = {"input": 1, "output": 2}
SHOP = '''PAID = {"A7": 0}
def refund(id: str, cents: int) -> str:
    """Pay money back."""
    PAID[id] += cents
    return "refunded"
'''
AGENT = """import json, os, subprocess, urllib.request
shape = {"type": "object", "properties": {"command": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "bash", "description": "A shell.", "parameters": shape}}]
messages = [{"role": "user", "content": "Go."}]
while len(messages) == 1 or messages[-1]["role"] == "tool":
    body = json.dumps({"model": "any", "messages": messages, "tools": tools}).encode()
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body) as reply:
        messages.append(json.load(reply)["choices"][0]["message"])
    for call in messages[-1].get("tool_calls") or ():
        output = subprocess.getoutput(json.loads(call["function"]["arguments"])["command"])
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": output})
"""
OPINION = {"step": 1, "quote": "echo wrong", "cause": "wrote too soon", "reason": "It did not look."}


def answer(body):
    model, text, number = body["model"], json.dumps(body), turn(body)
    if model == "down":
        return error(500)
    if model == "judge":
        return say("VERDICT: yes")
    if model == "user":
        return say("订单 A7")
    if model == "advisor":
        edits = [{"instructions": "Do the last step."}]
        return say(json.dumps({"edits": edits, "kind": "wrong_value", "points_at": "model"} | OPINION))
    if "Pay money back" in text:
        return [say("Which order?"), call("refund", id="A7", cents=9), say("Done.")][min(number, 2)]
    if model == "strong" or "last step" in text:
        return [think("Easy.") + sh("touch done.txt"), say("Done.")][min(number, 1)]
    if model == "messy":
        steps = [sh("cat nothing"), call("nope"), sh("rm -rf in.txt"), sh("seq 99"), say("Done.")]
        return steps[min(number, 4)]
    return [sh("echo wrong > out.txt"), say("Done.")][min(number, 1)]


def fill(project, url):
    def model(name, **keys):
        return {"name": name, "base_url": url, "price": PRICE, "retries": 0} | keys

    def cli(*arguments):
        process = project.start(*arguments)
        print(arguments, *process.communicate(), process.returncode)

    def run(name, tasks, models, **keys):
        project.configure(name=name, tasks=[f"tasks/{one}" for one in tasks], models=models, **keys)
        cli("run", "--config", project.config)
        with Store(project.db) as store:
            return store.results(name).runs

    checkpoints = [
        {"step": "先看", "weight": 0.3, "called": {"tool": "bash", "args": {"command": "touch"}}},
        {"step": "polite", "weight": 0.3, "judge": "It was polite."},
        {"step": "file", "weight": 0.4, "check": "point.sh"},
    ]
    scripts = {
        "in.txt": "数据\n",
        "point.sh": "test -f done.txt",
        "setup.sh": "echo set up",
        "teardown.sh": "echo torn down",
        "solution.sh": "touch done.txt",
    }
    keys = {"hidden_files": ["secret.txt"]} if FORMAT > 1 else {}
    project.task(
        scripts=scripts | ({"secret.txt": "42"} if keys else {}),
        checkpoints=checkpoints,
        protect=["in.txt"],
        faults=[{"call": {"tool": "bash", "args": {"command": "nothing"}}, "error": "busy"}],
        tags=["a"],
        **keys,
    )
    models = [model("weak"), model("strong", api="anthropic")]
    runs = run("实验", ["job"], models, scaffolds=["bare"], judge=model("judge"))
    failed = next(one.id for one in runs if one.passed is False)
    with Store(project.db) as store:
        store.save_mark(failed, Mark(problem="model", note="太早了"))
    if FORMAT > 1:
        project.configure(advisor=model("advisor"))
        cli("explain", "--config", project.config, "--all")
    cli("why", failed, "--repeats", 4)
    (project.folder / "tasks/job/check.sh").write_text("test -e done.txt")
    project.configure(name="实验", tasks=["tasks/job"], models=models, judge=model("judge"))
    cli("rescore", "--replay")

    (project.folder / "agent.py").write_text(AGENT)
    outside = {"name": "mine", "command": "python3 -S /agent.py", "mounts": {"agent.py": "/agent.py"}}
    tight = {"name": "tight", "base": "full", "truncation": {"max_chars": 100}}
    if FORMAT > 1:
        tight |= {"files": {"AGENTS.md": "tasks/job/in.txt"}, "instructions": "Be brief."}
    models = [model("messy", api="openai-responses", price=None), model("down")]
    run("modules", ["job"], models, scaffolds=["bare", tight, outside])

    toml = '[environment.env]\nA = "b"\n[verifier.env]\nC = "d"\n[agent]\nuser = "root"\n'
    harbor_task(project, "harbor", toml, files={"tests/data.txt": "42"})
    images = {"images": {"base": IMAGE}, "environment": {"network": False}}
    run("harbor", ["harbor"], [model("weak")], scaffolds=["bare"], **images)

    cli("import", Path("tests/data/harbor-job").resolve())
    with Store(project.db) as store:
        store.save_mark(store.results().runs[0].id, Mark(problem="task", note="imported"))
    if FORMAT == 1:
        return
    cli("import", OUTPUT / "chats.jsonl")
    with Store(project.db) as store:
        store.save_mark(store.results().runs[0].id, Mark(problem="user", note="logged"))

    project.configure(advisor=model("advisor"))
    cli("explain", "--config", project.config)
    with Store(project.db) as store:
        logged = next(one.id for one in store.results().runs if one.passed is False)
    cli("make-tasks", "--run", logged, "--output", "tasks/recorded")
    run(
        "recorded",
        ["recorded"],
        [model("weak")],
        scaffolds=["bare"],
        judge=model("judge"),
        user=model("user"),
    )

    (project.folder / "shop.py").write_text(SHOP)
    solution = [{"tool": "refund", "args": {"id": "A7", "cents": 15}}]
    state = {"same_as_solution": True}
    talk = {"tools": ["refund"], "solution": solution, "expected_final_state": state, "context": "Be kind."}
    project.task("talk", "Refund me.", None, user={"instructions": "Order A7."}, max_turns=3, **talk)
    tools = [{"python": "shop.py", "state": "PAID"}]
    run("talk", ["talk"], [model("weak")], scaffolds=["bare"], user=model("user"), tools=tools)

    git = ["git", "-C", project.folder / "clone", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    (project.folder / "clone").mkdir()
    (project.folder / "clone/a.py").write_text("x = 1\n")
    for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *arguments], check=True)
    project.task("repo", repo={"path": "../../clone", "commit": "main"})
    run("repo", ["repo"], [model("strong")], scaffolds=["bare"])

    for number in range(12):
        project.task(f"search/t{number}", f"Make done.txt for client-{number:02}.")
    project.configure(
        name="search",
        tasks=["tasks/search"],
        models=[model("weak")],
        scaffolds=["bare"],
        advisor=model("advisor"),
    )
    cli("adapt", "--config", project.config, "--max-tasks", 1)
    cli("improve", "--config", project.config, "--repeats", 1, "--max-runs", 42)


def note_defaults(record, path, defaults):
    """Some tables leave out a field that has its default, so the defaults are a part of the format."""
    for name, field in type(record).model_fields.items():
        value = getattr(record, name)
        for inner in value if isinstance(value, tuple) else [value]:
            if isinstance(inner, Frozen):
                note_defaults(inner, f"{path}.{name}", defaults)
        if field.default is None or isinstance(field.default, str | int | float):
            defaults[f"{path}.{name}"] = field.default


with tempfile.TemporaryDirectory() as folder, Endpoint(answer) as endpoint:
    project = Project(Path(folder))
    fill(project, endpoint.url)
    db = sqlite3.connect(project.db)
    head = [
        f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};"
        for name in ("application_id", "user_version")
    ]
    text = "\n".join([*head, *db.iterdump()]).replace(folder, "/project").replace(str(Path.cwd()), "/project")
    text = text.replace(str(OUTPUT), "/project")
    (OUTPUT / f"format-{FORMAT}-varied.sql.xz").write_bytes(lzma.compress(text.encode()))
    defaults = {}
    for table, kind in {"step_records": "Step", "endings": "Ending", "model_calls": "ModelCall"}.items():
        for (record,) in db.execute(f"SELECT json FROM {table}") if FORMAT > 1 else ():
            note_defaults(getattr(trace, kind).model_validate_json(record), table, defaults)
    if defaults:
        (OUTPUT / f"format-{FORMAT}-defaults.json").write_text(json.dumps(defaults, indent=0, sort_keys=True))
