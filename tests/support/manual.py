"""The files that the docs show."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def extract(page, folder):
    """Writes each fence that has a title to the file of that name."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    for name, content in re.findall(r'(?ms)^```\w+ title="(.+?)"\n(.*?)^```$', text):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")
