import pytest

from rigsplit.core.trace import Call
from rigsplit.tools.foreign import answered

FAILURES = [
    "An error occurred while running the tool. Please try again. Error: no such order",
    "Error: order not found",
    "Error executing tool refund: too old",
    "\nERROR no such order",
    "KeyError: 'A7'",
    "Traceback (most recent call last):\n  ...",
    "<tool_use_error>No such tool</tool_use_error>",
    "No such order\n\nFix the errors and try again.",
    "错误：订单不存在",
    '{"error": "not found"}',
    '{"success": false}',
    '{"isError": true, "content": []}',
    '{"status": "error", "message": "no"}',
]
RESULTS = [
    '{"id": "A1", "status": "fine"}',
    '{"id": "A1", "status": "failed"}',
    '{"error": null, "rows": 2}',
    '{"success": true, "error": "a warning"}',
    "",
    "[]",
    "Errors: 0",
    "Error rate: 0.2%",
    "error.log\nmain.py",
    "Error.java",
    "line 1\nError: in the log that was read",
]


def worked(text, tool="find", pattern=None, **marks):
    result = answered(Call(tool=tool, args={"command": "make"}), text, marks, pattern).result
    return result and result.success


@pytest.mark.parametrize("text", FAILURES + RESULTS)
def test_failures_are_told_from_results(text):
    assert worked(text) == (text in RESULTS)


def test_a_pattern_adds_to_the_usual_wordings():
    texts = ("Sorry, no.", "Error: no", "Done. Sorry for the wait.")
    assert [worked(text, pattern="^Sorry") for text in texts] == [False, False, True]


@pytest.mark.parametrize(
    ("tool", "text", "marks", "expected"),
    [
        ("find", "fine", {"is_error": True}, False),
        ("find", "fine", {"status": "failed"}, False),
        ("find", "Error: quoted", {"is_error": False}, True),
        ("find", '{"error": "no such order"}', {"is_error": False}, False),
        ("find", '{"error": "no such order"}', {"success": True}, True),
        ("find", "Error: no", {"status": "completed"}, False),
        ("Bash", "Error: a line of a log", {}, None),
        ("Bash", '{"error": 1}', {"is_error": False}, True),
        ("Bash", "denied", {"is_error": True}, False),
        ("Bash", "Exit code 2\nno", {"is_error": False}, False),
        ("Bash", "Exit code 2\nno", {"exit_code": 0}, True),
    ],
)
def test_marks_and_exit_codes(tool, text, marks, expected):
    assert worked(text, tool, **marks) is expected
