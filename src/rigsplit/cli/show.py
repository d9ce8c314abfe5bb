from typing import Annotated

from typer import Argument, Option

from rigsplit.cli.shared import DEFAULT_DB, Db, emit

RunId = Annotated[str, Argument(metavar="RUN_ID", help="A run's id, or the start of it.")]


def command(
    run_id: RunId,
    db: Db = DEFAULT_DB,
    full: Annotated[bool, Option("--full", help="Shorten no text.")] = False,
) -> None:
    """Show one run step by step, with the evidence for its scores."""
    from rigsplit.report.text.trace import as_text
    from rigsplit.store import Store
    from rigsplit.store.browse import opinion_of

    with Store(db) as store:
        attempt = store.attempt(run_id)
        spec, trace = store.run_spec(attempt.id), store.trace(attempt.id)
        emit(as_text(attempt, spec, trace, opinion_of(store, attempt), full=full))
