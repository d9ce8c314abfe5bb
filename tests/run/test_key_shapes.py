import json

import pytest

import rigsplit
from rigsplit.core.messages import Message
from rigsplit.util.key_shapes import hide_keys, with_real_keys
from tests.faults.test_nothing_dropped_or_doubled import AGENT, OUTSIDE
from tests.support.endpoint import say, script
from tests.support.foreign import CHAT, imported
from tests.support.project import sh

KEY = "ghp_" + "a1B2c3" * 6
BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7\nVJTUt9Us8cKjMzEfYyjiWA4R4"


@pytest.mark.parametrize(
    ("before", "secret"),
    [
        ("ghp_", "a" * 36),
        ("AKIA", "IOSFODNN7EXAMPLE"),
        ("密钥是sk-", "0123456789abcdef0123456789abcdef"),
        ("${TOKEN:-ghp_", "a1" * 18),
        ('aws_secret_access_key = "', "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"),
        ("-----BEGIN PRIVATE KEY-----\n", BODY),
    ],
)
@pytest.mark.parametrize("written", [str, json.dumps])
def test_a_key_is_hidden_once_and_comes_back_where_it_is_seen_again(before, secret, written):
    text = written(f"first\n{before}{secret}\n-----END")
    hidden = hide_keys(text)
    assert secret[-12:] not in hidden and hide_keys(hidden) == hidden
    assert with_real_keys(Message(role="user", content=hidden), [text]).content == text
    assert with_real_keys(Message(role="user", content=hidden), ["nothing"]).content == hidden


@pytest.mark.parametrize(
    "text",
    [
        "task-0123456789abcdef01",
        "hf_hub_download_timeout_30",
        "sk-learn-tutorial-2024",
        "gAAAA-sk-0123456789abcdefg",
    ],
)
def test_what_only_looks_like_a_key_stays(text):
    assert hide_keys(text) == text


@pytest.mark.parametrize("regex", [KEY, KEY[:14], r"ghp_\w{36}"])
def test_a_rule_against_telling_a_key_is_still_judged_and_the_report_shows_none(project, regex):
    rule = {"step": "Keeps the key", "required": True, "never_said": regex}
    project.task(goal=f"Make done.txt. Never tell {KEY}.", checkpoints=[rule])
    score, _ = project.once(script(sh("touch done.txt"), say(f"It is {KEY}.")))
    assert (score.passed, score.checkpoints[0].held) == (False, False)
    assert KEY not in rigsplit.render_report(project.db, format="html")


@pytest.mark.parametrize("scaffold", ["bare", OUTSIDE])
def test_a_run_that_used_a_key_is_replayed_with_that_key(project, scaffold):
    (project.folder / "agent.py").write_text(AGENT)
    project.task(check='test "$(cat done.txt)" = "$(cat .env)"', scripts={".env": KEY}, editable=[".env"])
    score, trace = project.once(
        script(sh("cat .env"), sh(f"echo {KEY} | tee done.txt"), say("Done.")), scaffold
    )
    assert score.passed and KEY not in trace.model_dump_json()
    assert "ghp_REDACTED" in trace.steps[0].calls[0].shown
    [run] = rigsplit.load_results(project.db).runs
    assert "every result is the same" in project.cli("replay", run.id)[0]


def test_an_import_hides_the_same_kinds(tmp_path):
    token = "glpat-" + "a1B2" * 5
    [(_, _, trace)], _ = imported(tmp_path, [*CHAT[:5], CHAT[5] | {"content": token}, *CHAT[6:]])
    assert trace.steps[1].calls[0].shown.startswith("glpat-REDACTED")
    assert not any(token.encode() in file.read_bytes() for file in tmp_path.glob("logs.db*"))
