"""These lines are only parsed, never run."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rigsplit.tools.shell_line import DANGEROUS, blocked_by


@pytest.mark.parametrize(
    "line",
    [
        "rm -fr a", "/bin/rm -r -f a", "rm a -Rf", "rm --recursive --force a", "rm -rv --for a", "\\rm -rf a",
        "'rm' \"-rf\" a", "r''m -rf a", "$'\\x72m' -rf a", "ls | rm -rf a", "true && (rm -rf a) &",
        "echo $(rm -rf a)", 'echo "`rm -rf a`"', "cat <(rm -rf a)", "ls | xargs -n 1 -I {} rm -rf {}",
        "bash -c 'rm -rf a'", 'sh -lc "cd b; rm -rf a"', "sudo -u me env A=1 nice -n 5 rm -rf a",
        "timeout -s KILL 5 rm -rf a", "find . -exec rm -rf {} +", "find . -exec sh -c 'rm -rf $0' {} \\;",
        "eval 'rm -rf a'", "echo 'rm -rf a' | bash", "bash <<EOF\nrm -rf a\nEOF", "cat <<EOF | sh\nrm -rf a\nEOF",
        "bash <<< 'rm -rf a'", "X='rm -rf'; $X a", "$(which rm) -rf a", "for f in a; do rm -rf $f; done",
        "f() { rm -rf a; }", "rm >log -rf a", "rm \\\n -rf a", "trap 'rm -rf a' EXIT", "time rm -rf a",
        "mkfs.ext4 disk.img", "cat <<EOF\n$(rm -rf a)\nEOF", "rm -rf a; echo 'unclosed",
    ],
)  # fmt: skip
def test_no_spelling_slips_past(line):
    assert blocked_by(line, DANGEROUS)


@pytest.mark.parametrize(
    "line",
    [
        'grep "rm -rf" notes', "echo rm -rf a", "rm -r a", "rm -f a; ls -r", "rm -- -rf", "# rm -rf a",
        "cat > a.sh <<'EOF'\nrm -rf a\nEOF", "echo '$(rm -rf a)'", "cat reboot.log", "command -v reboot",
        "git commit -m 'shutdown'", "echo 'rm -rf a' > notes; bash run.sh", "confirm -rf a",
    ],
)  # fmt: skip
def test_talk_of_a_command_is_not_the_command(line):
    assert blocked_by(line, DANGEROUS) is None


def test_rules_with_subcommands():
    lines = ["git push origin -f", "git push --force", "git push", "git clean -f"]
    assert [bool(blocked_by(line, ["git push --force"])) for line in lines] == [True, True, False, False]


WRAPS = [
    lambda line: f"bash -c {shlex.quote(line)}",
    lambda line: f"ls | xargs sh -c {shlex.quote(line)}",
    lambda line: f"eval {shlex.quote(line)}",
    lambda line: f"echo $( {line} )",
    lambda line: f"if true; then {line}; fi",
    lambda line: f"cd a && {line}",
]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(WRAPS), max_size=4))
def test_wrapping_neither_hides_a_command_nor_makes_one_up(wraps):
    bad, fine = "rm -r -f a", "grep 'rm -rf' a"
    for wrap in wraps:
        bad, fine = wrap(bad), wrap(fine)
    assert blocked_by(bad, DANGEROUS) == "rm -rf"
    assert blocked_by(fine, DANGEROUS) is None


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.sampled_from([*"$(){}`'\"\\|&;<\n =-", "bash -c ", "xargs ", "env ", "$'", "x", "中"])).map(
        "".join
    )
)
def test_junk_is_read_without_a_crash(line):
    assert blocked_by(line, ["reboot"]) is None


def test_nesting_past_the_limit_is_refused():
    assert blocked_by("env " * 50 + "ls", DANGEROUS)
