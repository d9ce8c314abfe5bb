"""What the built-in loop sends under a scaffold's texts, instructions, tool descriptions and files."""

import json
import re

import pytest

import rigsplit
from rigsplit.agent.texts import default_texts, fill_text, placeholders
from rigsplit.core.experiment import Scaffold
from rigsplit.core.frozen import digest
from rigsplit.core.version import HARNESS_VERSION
from tests.support.endpoint import Endpoint, in_order, raw_call, say, script
from tests.support.project import commands, sh


def test_a_change_of_the_default_wording_needs_a_new_version():
    """Otherwise runs that were made with the old wording would be reused."""
    assert (HARNESS_VERSION, digest(default_texts())) == (3, "db157a585d5572675fe6facb49f27886")


def test_only_a_bare_word_in_braces_is_a_placeholder():
    text = """In {workspace}: {"a": {"b": 1}} {} {...} ${workspace} '{{print}}' {中文}"""
    filled = fill_text(Scaffold(name="s", texts={"role": text}), "role", workspace=r"\1 {workspace}")
    assert filled == r"""In \1 {workspace}: {"a": {"b": 1}} {} {...} ${workspace} '{print}' {中文}"""
    assert placeholders(text) == ["workspace"]


def test_with_every_text_replaced_no_default_wording_is_sent(project):
    texts = {
        name: f"<{name}>" + " ".join(f"{{{one}}}" for one in placeholders(text))
        for name, text in default_texts().items()
    }
    steps = [
        raw_call("bash", '{"command": "l'),
        sh("rm -rf a"),
        sh("cat gone"),
        sh("cat gone"),
        sh("seq 900"),
    ]
    turns = in_order(*steps, sh("ls"), say("Done."))
    project.task()
    project.once(
        lambda body: turns(body) if body.get("tools") else say("So far."),
        {
            "name": "s",
            "texts": texts,
            "truncation": {"max_chars": 1000},
            "history": {"mode": "summary", "keep_steps": 3},
        },
    )
    sent = "\n".join(one["content"] or "" for body in project.requests for one in body["messages"])
    assert set(re.findall(r"<(\w+)>", sent)) >= {
        *("role", "format_native", "ask_again", "reason_bad_arguments", "policy_refusal", "policy_blocked"),
        *("hint", "hint_blocked", "hint_no_such_file", "repeat_warning", "output_cut", "progress"),
        *("steps_dropped", "steps_summary", "summary_prompt", "summary_request", "summary_call"),
    }
    phrases = [part for text in default_texts().values() for part in re.split(r"\{\w+\}", text)]
    assert [phrase for phrase in phrases if len(phrase) > 10 and phrase in sent] == []
    assert not re.search(r"\{\w+\}", sent)


@pytest.mark.parametrize(
    ("keys", "tools"),
    [
        ({}, ["bash"]),
        ({"protocol": "text"}, ["bash"]),
        ({"protocol": "text", "system_prompt": "Mine."}, ["bash", "read_file"]),
    ],
)
def test_instructions_and_descriptions_reach_the_model_and_the_trace(project, keys, tools):
    project.task(tools=tools)
    scaffold = {"name": "s", "instructions": "先看 {workspace}。", "tool_descriptions": {"bash": "Runs sh."}}
    _, trace = project.once(script(say("DONE")), scaffold | keys)
    [body] = project.requests
    system = body["messages"][0]["content"]
    assert system.startswith(keys.get("system_prompt", "You are")) and system.endswith(
        "\n\n先看 {workspace}。"
    )
    assert json.dumps(body).count("Runs sh.") == 1
    assert (trace.sent(1)[0].content, trace.ending.tools[0].description) == (system, "Runs sh.")


def test_files_are_in_place_and_are_neither_changes_nor_an_unstable_start(project):
    project.task(scripts={"setup.sh": "echo setup > AGENTS.md"}, check="grep -q good done.txt")
    for name in ("good", "bad"):
        (project.folder / name).mkdir()
        (project.folder / name / "AGENTS.md").write_text(name)
        (project.folder / name / "do.sh").write_text("#!/bin/sh\ncp AGENTS.md done.txt")
        (project.folder / name / "do.sh").chmod(0o755)
    scaffolds = [{"name": name, "files": {".": name}} for name in ("good", "bad")]
    with Endpoint(commands("./do.sh")) as endpoint:
        runs = project.run(endpoint, scaffolds=scaffolds, repeats=2).runs
    assert {(run.scaffold, run.passed) for run in runs} == {("good", True), ("bad", False)}
    for run in runs:
        assert rigsplit.load_trace(run.id, project.db).ending.changed == {"/workspace/done.txt": "added"}
    report, _ = project.cli("report", "--db", project.db)
    assert "good" in report and "starting state" not in report
