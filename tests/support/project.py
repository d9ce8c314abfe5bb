"""A user's project in a temporary folder, run through the public API or the real command."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import rigsplit
from tests.support.endpoint import Endpoint, call, say, script

RIGSPLIT = str(Path(sys.executable).with_name("rigsplit"))
EXAMPLES = Path(__file__).parents[1] / "data" / "examples"


def sh(command):
    return call("bash", command=command)


def commands(*lines):
    """A model that runs these and then stops."""
    return script(*map(sh, lines), say("Done."))


def last_result(body):
    return next((one["content"] for one in reversed(body["messages"]) if one["role"] == "tool"), "")


class Project:
    def __init__(self, folder):
        self.folder, self.db, self.config = folder, folder / "eval.db", folder / "config.json"

    def task(self, name="job", goal="Make done.txt.", check="test -f done.txt", scripts=None, **keys):
        """A test's own check is often one that anything passes, so it may, unless the test says otherwise."""
        if check != "test -f done.txt" and keys.setdefault("passes_untouched", True) is False:
            del keys["passes_untouched"]
        folder = self.folder / "tasks" / name
        folder.mkdir(parents=True, exist_ok=True)
        files = {"task.md": goal, "check.sh": check, "task.yaml": keys and json.dumps(keys)} | (scripts or {})
        for file, text in files.items():
            if text:
                (folder / file).write_text(text, encoding="utf-8")
        return folder

    def configure(self, endpoint=None, **settings):
        models = [{"name": "m", "base_url": endpoint.url}] if endpoint else []
        self.config.write_text(json.dumps({"tasks": ["tasks"], "models": models} | settings))
        return self.config

    def run(self, endpoint=None, fresh=False, **settings):
        experiment = rigsplit.load_experiment(self.configure(endpoint, **settings))
        return rigsplit.run_experiment(experiment, self.db, fresh=fresh)

    def once(self, handler, scaffold="full", **settings):
        """The score and trace of one run. `self.requests` holds what the model was sent."""
        with Endpoint(handler) as endpoint:
            [run] = self.run(endpoint, scaffolds=[scaffold], fresh=True, **settings).runs
        self.requests = endpoint.requests
        return run.score, rigsplit.load_trace(run.id, self.db)

    def start(self, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(
            [RIGSPLIT, *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | (env or {}),
            encoding="utf-8",
            **pipes,
        )

    def cli(self, *arguments, expect=0, env=None, input=""):
        """Standard output, then standard error."""
        process = self.start(*arguments, env=env)
        out, err = process.communicate(input)
        assert process.returncode == expect, out + err
        assert "Traceback" not in err
        return out, err


def wait_until(condition):
    while not condition():
        time.sleep(0.01)


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement).fetchall()
