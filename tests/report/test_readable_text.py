"""Results, made readable without changing what they say."""

import json
import random

import pytest

from rigsplit.report.html.json_text import readable_json
from rigsplit.util.text import brief, brief_end


def test_json_within_json_is_opened_and_its_numbers_stay_as_written():
    shown = json.dumps({"success": True, "data": '{"name": "\\u738b", "sum": 1.10, "sum": 1e2}'})
    expected = '{\n  "success": true,\n  "data": """\n    {"name": "王", "sum": 1.10, "sum": 1e2}\n  """\n}'
    assert readable_json(shown) == expected
    assert readable_json(json.dumps(['say "a"\nb'])) == '[\n  """\n    say "a"\n    b\n  """\n]'


@pytest.mark.parametrize(
    "text", ["", "12", '"a"', '{"cut": "of', "[1] done", "[" * 50 + "]" * 50, "[" * 10**5]
)
def test_other_text_is_left_alone(text):
    assert readable_json(text) == text


def test_plain_json_keeps_its_value():
    dice = random.Random(0)

    def value(depth):
        if depth and dice.random() < 0.7:
            items = [value(depth - 1) for _ in range(dice.randrange(5))]
            return dice.choice([items, {f'键"{n}': item for n, item in enumerate(items)}])
        return dice.choice([None, True, -2.5, 10**30, "", "王 芳", "12", "[]"])

    for _ in range(100):
        original = [value(4)]
        assert json.loads(readable_json(json.dumps(original))) == original


def test_text_is_cut_between_words():
    dice = random.Random(0)
    for _ in range(200):
        words = ["x" * dice.randint(1, 12) + "." for _ in range(60)]
        length = dice.randint(40, 120)
        start, end = brief(" ".join(words), length), brief_end("\n".join(words), length)
        assert max(len(start), len(end)) <= length
        assert " ".join(words).startswith(start.removesuffix("…") + " ")
        assert " ".join(words).endswith(" " + end.removeprefix("…"))
    assert brief("错误" * 50, 5) == "错误错误…"
