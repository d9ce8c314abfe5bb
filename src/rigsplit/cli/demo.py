from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from rigsplit.cli import shared
from rigsplit.cli.run import Fresh, execute

_FOLDER = Path("rigsplit-demo")


def command(
    db: Annotated[Path, Option("--db", metavar="FILE", help="The report goes beside it.")] = _FOLDER
    / "eval.db",
    tasks: shared.Tasks = None,
    sandbox: shared.SandboxName = None,
    fresh: Fresh = False,
) -> None:
    """See a whole experiment on simulated models, with no key and no network."""
    import shlex

    from rigsplit.config.experiment import load_experiment
    from rigsplit.config.tasks import SUITE
    from rigsplit.report import render
    from rigsplit.store import Store
    from rigsplit.util.saving import write_file

    results = execute(
        load_experiment(SUITE.with_name("demo.yaml"), tasks=tasks or (), sandbox=sandbox), db, fresh=fresh
    )
    page = db.with_name("report.html")
    with Store(db) as store:
        write_file(page, render(results, "html", store).encode())
    shared.emit(
        f"The report: {page}\nThe traces: rigsplit view --db {shlex.quote(str(db))}\n"
        "The same with real models (set DEEPSEEK_API_KEY and ZHIPUAI_API_KEY first):\n"
        "  rigsplit run --tasks builtin --model deepseek/deepseek-flash --model zhipu/glm-5.3-flash"
        " --scaffold bare --scaffold full"
    )
    if any(run.passed is None for run in results.runs):
        raise Exit(shared.INCOMPLETE)
