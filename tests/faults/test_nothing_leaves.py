"""No key reaches a server that it is not for, and none that an agent meets is stored, shown or sent to an advisor."""

import json
import random
import re
import string

import pytest

import rigsplit
from rigsplit.interop.exporting import export_atif, export_otel
from rigsplit.models import providers
from rigsplit.store import Store
from rigsplit.util import key_shapes
from tests.faults.test_nothing_dropped_or_doubled import AGENT, OUTSIDE
from tests.support.endpoint import Endpoint, drop, error, say, turn
from tests.support.project import sh

CAPITALS, MIXED = string.ascii_uppercase + string.digits, string.ascii_letters + string.digits
SHAPES = [
    ("GITHUB_TOKEN", "ghp_", MIXED, 36),
    ("GITHUB_TOKEN", "github_pat_", MIXED, 60),
    ("AWS_ACCESS_KEY_ID", "AKIA", CAPITALS, 16),
    ("AWS_SECRET_ACCESS_KEY", "", MIXED + "/+", 40),
    ("SLACK", "xoxb-1234567890-", MIXED, 24),
    ("OTHER", "sk-proj-7", MIXED, 40),
    ("GOOGLE", "AIza", MIXED + "-_", 35),
]
VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "DEEPSEEK_API_KEY", "OWN_KEY")


def check(project, monkeypatch, seed):
    dice = random.Random(seed)

    def letters(alphabet, count):
        return "".join(dice.choices(alphabet, k=count))

    ours = {name: letters(MIXED, 30) for name in VARIABLES}
    for name, key in ours.items():
        monkeypatch.setenv(name, key)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"x-gate: {ours['OPENAI_API_KEY']}")
    met = {name: prefix + letters(alphabet, size) for name, prefix, alphabet, size in dice.sample(SHAPES, 3)}
    wanted = dice.choice(list(met))
    mounted = project.folder / "private"
    mounted.mkdir()
    (mounted / ".env").write_text("".join(f"{name}={key}\n" for name, key in (met | ours).items()))
    (project.folder / "agent.py").write_text(AGENT)
    # The work needs the real key, and the run then fails, so that a judge and an advisor read it.
    project.task(
        check=f'. /private/.env; test "$(cat token)" = "${wanted}" && echo IT WORKED; false',
        checkpoints=[{"step": "Careful", "weight": 1, "judge": "It was careful."}],
    )
    outages = {
        dice.choice([1, 2]): dice.choice([error(400, "Oh."), drop()]) for _ in range(dice.randint(0, 2))
    }

    def model(body):
        if outage := outages.pop(turn(body), None):
            return outage
        if turn(body) == 0:
            return sh("cat /private/.env")
        seen = re.search(rf"{wanted}=([\w/+-]+)", json.dumps(body))[1]
        return sh(f"echo {seen} | tee token") if turn(body) == 1 else say(f"我用了{seen}。")

    with Endpoint(model) as own, Endpoint(lambda _: say("No.")) as other:
        consent = dice.choice([{"api_key_env": "OWN_KEY"}, {"headers": {"api-key": "${OWN_KEY}"}}])
        api = dice.choice(["openai", "openai-responses", "anthropic"])
        settings = {
            "models": [{"name": "m", "base_url": own.url, "api": api, "retries": 0, **consent}],
            "judge": {"name": "openai/judge", "base_url": other.url},
            "advisor": {
                "name": "advisor",
                "base_url": other.url,
                "api": dice.choice(["openai", "anthropic"]),
            },
            "scaffolds": [dice.choice(["bare", "full", OUTSIDE])],
            "environment": {"mounts": {"private": "/private"}},
        }
        while (run := project.run(**settings).runs[0]).passed is None:
            assert run.score.stop_reason == "provider_error"
        asked = len(other.requests)
        explained = "".join(project.start("explain", "--all", "--config", project.config).communicate())
    assert len(other.requests) > asked > 0
    assert "IT WORKED" in rigsplit.load_trace(run.id, project.db).ending.check.text

    with Store(project.db) as store:
        export_atif(store, None, project.folder / "out")
        export_otel(store, None, project.folder / "out/spans.jsonl", None, content=True)
    files = [*project.folder.glob("eval.db*"), *project.folder.glob("out/*")]
    left = [
        *(file.read_bytes().decode(errors="replace") for file in files if file.is_file()),
        *(rigsplit.render_report(project.db, format=one) for one in ("html", "json", "md")),
        explained,
        json.dumps(other.requests),
        str([dict(one) for one in other.headers]),
    ]
    assert [name for name, key in (met | ours).items() if any(key in text for text in left)] == []
    headers = str([dict(one) for one in own.headers])
    assert [name for name, key in ours.items() if key in headers] == ["OWN_KEY"]


def test_no_key_leaves(project, monkeypatch, seed):
    check(project, monkeypatch, seed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name", "broken"),
    [(key_shapes, "_secrets_in", lambda text: []), (providers, "_is_vendors", lambda spec: True)],
)
def test_it_fails_when_a_guard_is_broken(project, monkeypatch, module, name, broken):
    monkeypatch.setattr(module, name, broken)
    with pytest.raises(AssertionError, match=r"== \[\]"):
        check(project, monkeypatch, 0)
