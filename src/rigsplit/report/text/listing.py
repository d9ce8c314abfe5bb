"""The stored experiments, as a table for the terminal."""

import io
from datetime import datetime

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rigsplit.store import Store
from rigsplit.util.text import printable


def revisions_table(store: Store) -> str:
    table = Table(
        "experiment", "created", "tasks", "scored", "passed", "models", "scaffolds", box=None, pad_edge=False
    )
    for revision in store.revisions():
        results = store.results(str(revision))
        experiment, verdicts = results.experiment, [run.passed for run in results.runs]
        cells = (
            str(revision),
            f"{datetime.fromtimestamp(revision.created):%Y-%m-%d %H:%M}",
            str(len(experiment.tasks)),
            f"{len(verdicts) - verdicts.count(None)}/{len(verdicts)}",
            str(verdicts.count(True)),
            ", ".join(
                f"{model.name} (simulated)" if model.simulated else model.name for model in experiment.models
            ),
            ", ".join(scaffold.name for scaffold in experiment.scaffolds),
        )
        table.add_row(*(Text(printable(cell)) for cell in cells))
    Console(file=(text := io.StringIO()), width=10_000, color_system=None).print(table)
    return text.getvalue().rstrip()
