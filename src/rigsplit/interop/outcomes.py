"""A table of outcomes from any harness: CSV, a JSON array or JSON Lines, any of them gzipped."""

import csv
import gzip
import io
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.experiment import Experiment, ModelSpec, Scaffold
from rigsplit.core.messages import Usage
from rigsplit.core.score import Results, RunResult, Score
from rigsplit.core.task import Task
from rigsplit.interop.records import check_text, split_records
from rigsplit.interop.trials import UNKNOWN
from rigsplit.util.text import brief

NAMES = ("task", "model", "scaffold")
REQUIRED = ("task", "passed")
COLUMNS = (*NAMES, "passed", "repeat")
MOST_BYTES = 50_000_000  # once unpacked
MOST_CELLS = 500  # every pair of them may be compared
MOST_ENTRIES = 5_000_000  # tasks × models × scaffolds
MOST_PROBLEMS = 10
HEADER_WITHIN = 50  # lines
OUTCOMES: dict[str, bool | None] = {
    **dict.fromkeys(("1", "1.0", "1.00", "true", "pass", "passed", "yes"), True),
    **dict.fromkeys(("0", "0.0", "0.00", "false", "fail", "failed", "no"), False),
    "": None,
}
_JSON_FIX = "write one object a line, or one array of objects"
Rows = Iterator[tuple[int, dict[str, str]]]  # each with its line
Titles = dict[str, str]  # what the file calls each of COLUMNS


def load_outcomes(path: Path, renamed: Mapping[str, str] | None = None) -> Results:
    """Results with no run ids, whose scores hold nothing but `passed`. A blank outcome is unscored.

    `renamed` gives the file's own titles for some of COLUMNS.
    """
    titles = {column: column for column in COLUMNS} | {
        column: _clean(title).lower() for column, title in (renamed or {}).items()
    }
    text, file = _read(path), str(path)
    is_json = ".json" in path.name.lower() or bool(re.match(r"\s*(?:\[\s*)?\{", text))
    rows = _json_rows(text, file, titles) if is_json else _csv_rows(text, file, titles)
    scores = {passed: Score(passed=passed, stop_reason="done") for passed in (True, False, None)}
    spellings: dict[str, dict[str, str]] = {column: {} for column in NAMES}
    lines: dict[tuple[str, str, str, int], int] = {}
    counts: Counter[tuple[str, ...]] = Counter()
    runs, problems = [], []
    for line, row in rows:
        try:
            task, model, scaffold = (
                _name(column, row.get(column, UNKNOWN), spellings[column]) for column in NAMES
            )
            if (outcome := row["passed"].lower()) not in OUTCOMES:
                raise ValueError(f"passed is {brief(row['passed'], 40)!r}, not 1/0, true/false or pass/fail")
            repeat = _repeat(row["repeat"]) if row.get("repeat") else counts[task, model, scaffold]
            if (first := lines.setdefault((task, model, scaffold, repeat), line)) != line:
                raise ValueError(f"line {first} already has repeat {repeat} of {task} in {model}/{scaffold}")
        except ValueError as error:
            problems.append(Problem(str(error), file, line))
            if len(problems) == MOST_PROBLEMS:
                break
        else:
            counts[task, model, scaffold] += 1
            runs.append(RunResult(task, model, scaffold, repeat, score=scores[OUTCOMES[outcome]]))
    if problems or not runs:
        raise InputError(*problems or [Problem("the table has no rows", file)])
    tasks, models, scaffolds = (sorted(spellings[column].values()) for column in NAMES)
    if (
        len({key[1:] for key in counts}) > MOST_CELLS
        or len(tasks) * len(models) * len(scaffolds) > MOST_ENTRIES
    ):
        limits = f"{MOST_CELLS} systems, or {MOST_ENTRIES:,} tasks × models × scaffolds"
        raise InputError(
            Problem(f"the table has over {limits}", file, fix="keep the systems that you compare")
        )
    experiment = Experiment(
        name=path.name.removesuffix(".gz").rsplit(".", 1)[0],
        tasks=tuple(Task(id=task, description="") for task in tasks),
        models=tuple(ModelSpec(name=model, model=model) for model in models),
        scaffolds=tuple(Scaffold(name=scaffold) for scaffold in scaffolds),
        repeats=max(counts.values()),
    )
    runs.sort(key=lambda run: (run.task, run.model, run.scaffold, run.repeat))
    return Results(experiment, revision=0, created=0, runs=runs, spent=Usage())


def _read(path: Path) -> str:
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream:
            data: bytes = stream.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(Problem(getattr(error, "strerror", None) or str(error), str(path))) from None
    if len(data) > MOST_BYTES:
        raise InputError(Problem(f"the table is over {MOST_BYTES // 10**6} MB", str(path)))
    check_text(io.BytesIO(data), path)
    return data.decode("utf-8-sig")


def _clean(value: str) -> str:
    return unicodedata.normalize("NFC", " ".join(value.split()))


def _name(column: str, value: str, spellings: dict[str, str]) -> str:
    if not value:
        raise ValueError(f"{column} is blank")
    plain = unicodedata.normalize("NFKC", value).casefold().rstrip(".。\0")
    if (first := spellings.setdefault(plain, value)) != value:
        raise ValueError(f"the {column} {value!r} looks like {first!r}; spell them alike, or further apart")
    return value


def _repeat(value: str) -> int:
    with suppress(ValueError):
        if float(value).is_integer():
            return int(float(value))
    raise ValueError(f"repeat is {brief(value, 40)!r}, not a whole number")


def _places(header: list[str], titles: Titles, file: str, line: int) -> dict[str, int]:
    """Return where each of COLUMNS is in the header. One that the user named must be there."""
    # A title that the user gave to one column does not also stand for the column of that name.
    given = {title for column, title in titles.items() if title != column}
    titles = {column: title for column, title in titles.items() if title != column or title not in given}
    needed = [column for column in COLUMNS if column in REQUIRED or titles.get(column, column) != column]
    if missing := [column for column in needed if titles.get(column) not in header]:
        names = ", ".join(titles.get(column, column) for column in missing)
        message = f"no column called {names} among: {brief(', '.join(header))}"
        raise InputError(Problem(message, file, line, f"say which it is, with --column {missing[0]}=TITLE"))
    if twice := [title for title in titles.values() if header.count(title) > 1]:
        raise InputError(Problem(f"two columns are called {twice[0]}", file, line))
    return {column: header.index(title) for column, title in titles.items() if title in header}


def _csv_rows(text: str, file: str, titles: Titles) -> Rows:
    def fields(line: str, separator: str) -> list[str]:
        return [_clean(field).strip('"').lower() for field in line.split(separator)]

    stream = io.StringIO(text, newline=None)
    head = list(islice(stream, HEADER_WITHIN)) or [""]
    # The header is the line, and the separator the one, that give most of the wanted columns.
    start, separator = max(
        ((number, separator) for number in range(len(head)) for separator in ",;\t|"),
        key=lambda choice: len(
            set(titles.values()).intersection(fields(head[choice[0]][:10_000], choice[1]))
        ),
    )
    stream.seek(0)
    reader = csv.reader(islice(stream, start, None), delimiter=separator, skipinitialspace=True, strict=True)
    csv.field_size_limit(MOST_BYTES)  # other columns may hold whole transcripts
    line = start + 1
    try:
        header = [_clean(name).lower() for name in next(reader, [])]
        places = _places(header, titles, file, line)
        line = start + reader.line_num + 1
        for values in reader:
            if "".join(values).strip():
                if len(values) <= max(places.values()) or "".join(values[len(header) :]).strip():
                    message = f"this row has {len(values)} fields, and the header {len(header)}"
                    raise InputError(
                        Problem(
                            message,
                            file,
                            line,
                            "remove totals and notes; quote a name that holds the separator",
                        )
                    )
                row = {name: _clean(values[place]) for name, place in places.items()}
                # Joined files repeat their header.
                if any(value.lower() != titles[name] for name, value in row.items()):
                    yield line, row
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(Problem(f"a quote is out of place ({error})", file, line)) from None


def _json_rows(text: str, file: str, titles: Titles) -> Rows:
    def refuse(problem: Problem) -> None:
        raise InputError(Problem("this line is not a JSON object", file, problem.line, _JSON_FIX))

    first: dict[str, int] | None = None
    for line, record in split_records(io.StringIO(text, newline=None), file, refuse):
        if not isinstance(record, dict):
            refuse(Problem("", file, line))
        places, values = (
            _places([_clean(key).lower() for key in record], titles, file, line),
            list(record.values()),
        )
        first = first or places
        # A row that lacks its model must not become a model of its own.
        if uneven := (places.keys() ^ first.keys()) - {"repeat"}:
            raise InputError(Problem(f"only some rows have {titles[min(uneven)]}", file, line))
        row = {column: values[place] for column, place in places.items()}
        if nested := [key for key, value in row.items() if isinstance(value, list | dict)]:
            raise InputError(Problem(f"{nested[0]} must be a single value", file, line))
        yield line, {key: "" if value is None else _clean(str(value)) for key, value in row.items()}
