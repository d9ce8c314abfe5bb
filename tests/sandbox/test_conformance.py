"""What every backend must do. Nothing here could harm a host, since `local` runs it too."""

import asyncio
import io
import sys

import pytest

from rigsplit.core.errors import InputError
from rigsplit.core.files import File
from rigsplit.core.task import Script
from rigsplit.sandbox import HARD_CAP
from rigsplit.sandbox.snapshot import changes_between, without_caches

LONG = 60
# A killed process still shows as running until it gets a CPU.
AWAIT_END = "while grep -qs 'State:.[RS]' /proc/$(<pid)/status; do sleep 0.02; done"


async def text(box, command):
    return (await box.shell(command, LONG)).text


async def test_shell_keeps_state_and_outlives_awkward_commands(box):
    await box.shell("mkdir 目录 && cd 目录; x='a b'; export Y=2; f() { echo f; }", LONG)
    for command, code in [
        ("cat > f.py", 0),
        ("read answer", 1),
        ("cat <<EOF\nhi\nEOF", 0),
        ("echo 'open", 2),
        ("break", 0),
        ("exec >/dev/null", 0),
        ("echo a\0b # note", 0),
        ("exit 3", 3),
        ("exec true", 0),
        ("kill -9 $$", 137),
    ]:
        assert (await box.shell(command, LONG)).exit_code == code, command
        assert await text(box, 'pwd; echo "$x"; printenv Y; f') == "/workspace/目录\na b\n2\nf\n", command


async def test_the_last_exit_code_is_there_for_the_next_command(box):
    await box.shell("(exit 7)", LONG)
    assert await text(box, "echo $?") == "7\n"
    assert (await box.shell("# only a comment", LONG)).exit_code == 0


async def test_strict_options_restart_the_shell_and_say_so(box):
    assert await text(box, "set -euo pipefail") == ""
    failed = await box.shell("false", LONG)
    assert (failed.exit_code, "shell exited" in failed.text) == (1, True)
    assert await text(box, "false; echo ok") == "ok\n"


async def test_same_command_gives_same_output(box):
    command = "echo out; echo err >/dev/stderr; nosuch; python -c 'print(hash(\"a\"))'"
    first = await text(box, command)
    assert first.startswith("out\nerr\nbash: line 1: nosuch: command not found\n")
    assert await text(box, command) == first


async def test_timeout_keeps_output_and_state_and_kills_only_that_command(box):
    await box.shell("x=1; sleep 300 & old=$!", LONG)
    command = "mkdir d; cd d; (setsid env -i sleep 300 & echo $! >pid); echo clue; sleep 300; touch late"
    output = await box.shell(command, 1.5)
    assert (output.text, output.timed_out, output.exit_code) == ("clue\n", True, None)
    alive = "grep -c 'State:.[RS]' /proc/$old/status"
    assert await text(box, f"pwd; echo $x; ls; {AWAIT_END}; {alive}") == "/workspace/d\n1\npid\n1\n"


async def test_timeout_ends_a_busy_shell_that_ignores_signals(box):
    assert (await box.shell("trap '' USR1 TERM; while :; do :; done", 0.1)).timed_out
    assert await text(box, "echo ok") == "ok\n"


async def test_flood_is_capped_on_character_boundaries(box):
    output = await box.shell("echo head; yes 汉字 | head -n 900000 | tr -d '\\n'; echo tail", LONG)
    head, note, tail, _ = output.text.removeprefix("head\n").split("\n")
    assert set(head) == set(tail.removesuffix("tail")) == set("汉字")
    assert note == f"[... {output.cut_bytes} bytes cut ...]"
    assert len((head + tail).encode()) + output.cut_bytes + 6 == 5_400_010
    assert len(output.text.encode()) <= HARD_CAP
    assert len((await box.shell("yes; true", 0.1)).text) <= HARD_CAP


async def test_bytes_and_locale(box):
    assert await text(box, r"printf 'a\xffb'; x=汉字; echo ${#x}") == "a\ufffdb2\n"
    assert (await box.script(Script(name="c.sh", text=r"printf '\xff'"), {}, LONG)).text == "\ufffd"


async def test_cancelled_command_is_stopped(box):
    command = asyncio.create_task(box.shell("sleep 300 & echo $! >new; mv new pid; wait", LONG))
    while "/workspace/pid" not in await box.snapshot():
        await asyncio.sleep(0.02)
    command.cancel()
    await asyncio.wait([command])
    assert (await box.script(Script(name="c.sh", text=AWAIT_END), {}, LONG)).exit_code == 0


async def test_run_ignores_the_shell_and_carries_input(box):
    await box.shell("cd /; export PATH=/none", LONG)
    assert (
        await box.run(["sh", "-c", "pwd; wc -c"], LONG, b"\0\xff" * 500_000)
    ).text == "/workspace\n1000000\n"
    assert (await box.run(["true"], LONG, b"x" * 1_000_000)).exit_code == 0
    assert (await box.run(["nosuch"], LONG)).exit_code == 127
    assert (await box.run(["sleep", "300"], 0.1)).timed_out


async def test_scripts_get_arguments_variables_and_exit_codes(box):
    bash = '[[ ${BASH_SOURCE[0]} == "$0" ]] && cat && echo "$1 $(printenv S) $PWD"; exit 99'
    python = "import os, sys\nif __name__ == '__main__': print(sys.argv[1], os.environ['S'], os.getcwd())\nexit(99)"
    for name, source in [("c.sh", bash), ("c.py", python)]:
        output = await box.script(Script(name=name, text=source, args=("a 汉",)), {"S": "7"}, LONG)
        assert (output.text, output.exit_code) == ("a 汉 7 /workspace\n", 99)
    assert await text(box, "echo $S") == "\n"


async def test_put_and_snapshot(box):
    await box.put(
        {"a/b 汉.sh": File(content=b"echo hi", executable=True), "/workspace/same": File(content=b"\0\xff")}
    )
    made = r"'a/b 汉.sh'; mkfifo pipe; ln -s /etc link; touch $'n\n\xff' mode; truncate -s 50M sparse; ln same hard"
    assert await text(box, made) == "hi\n"
    before = await box.snapshot(["/absent"])
    names = {"", "/a", "/a/b 汉.sh", "/same", "/pipe", "/link", "/n\n\\xff", "/mode", "/sparse", "/hard"}
    assert set(before) == {f"/workspace{name}" for name in names}
    await box.shell(
        "chmod +x mode; ln -sfn /usr link; echo x | dd of=sparse seek=9999 conv=notrunc; touch same", LONG
    )
    changed = {path for path, value in (await box.snapshot()).items() if before[path] != value}
    assert changed == {"/workspace/mode", "/workspace/link", "/workspace/sparse"}


async def test_a_quick_walk_finds_what_a_full_one_does(box):
    await box.shell("mkdir a b; echo one >a/f; echo two >b/f; echo same >same", LONG)
    seen = await box.walk()
    for command in (
        "echo eno >a/f; ln -s a link; mkdir __pycache__; touch __pycache__/x",
        "mv a c; mv b a; mv c b; chmod 700 a",
        "mkdir -p new/deep; touch new/deep/{1..20} {1..20}; rm link",
        "rm -r a; echo file >a; touch $'n\\xff'",
    ):
        await box.shell(command, LONG)
        before, seen, full = seen, await box.walk((), seen), without_caches(await box.walk())
        assert changes_between(before, seen) and not changes_between(without_caches(seen), full), command
    assert (seen["/workspace/b/f"].content, seen["/workspace/same"].content) == (b"eno\n", b"same\n")


async def test_variables_come_only_from_the_task(any_sandbox, monkeypatch):
    for name in ("OPENAI_API_KEY", "PYTHONPATH", "OPS_TOKEN"):
        monkeypatch.setenv(name, f"host-{name}")
    async with any_sandbox(env={"REGION": "e u'"}, secrets=("OPS_TOKEN",)) as box:
        lines = (await text(box, "env")).splitlines()
    assert [line for line in lines if "host-" in line] == ["OPS_TOKEN=host-OPS_TOKEN"]
    assert {"REGION=e u'", "GIT_PAGER=cat"} <= set(lines)


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"task": {"requires": ("bash", "no-such-program")}}, "requires no-such-program,"),
        ({"secrets": ("NO_SUCH_SECRET",)}, "NO_SUCH_SECRET"),
        ({"mounts": {"/no/such/folder": "/data"}}, "/no/such/folder"),
        ({"forward": ("9000",)}, "HOST:PORT"),
        ({"env": {"A B": ""}}, "A B"),
    ],
)
async def test_what_cannot_work_is_refused_up_front(any_sandbox, settings, named):
    with pytest.raises(InputError, match=named):
        async with any_sandbox(**settings):
            pass


async def shout(reader, writer):
    writer.write((await reader.readline()).upper())
    writer.close()


def ask(port):
    return f"exec 5<>/dev/tcp/127.0.0.1/{port} && echo hi >&5 && cat <&5"


@pytest.mark.parametrize("network", [False, True])
async def test_listen_and_forward(any_sandbox, network):
    async with await asyncio.start_server(shout, "127.0.0.1") as service:
        port = service.sockets[0].getsockname()[1]
        async with any_sandbox(forward=(f"localhost:{port}",), network=network) as box:
            listener = await box.listen()
            async with await asyncio.start_server(shout, sock=listener):
                assert await text(box, f"{ask(port)}; {ask(listener.getsockname()[1])}") == "HI\nHI\n"


async def test_interact_with_piped_input(box, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO("x=汉\ncat >f <<EOF\n$x\nEOF\ncat f\nexit\necho late\n"))
    await box.interact()
    assert capsys.readouterr().out == "汉\n"


async def test_local_refuses_mounts(local, tmp_path):
    with pytest.raises(InputError, match="mounts"):
        async with local(mounts={str(tmp_path): "/data"}):
            pass
