from rigsplit.cli.shared import DEFAULT_DB, Db, emit


def command(db: Db = DEFAULT_DB) -> None:
    """List the stored experiments and their revisions."""
    from rigsplit.report.text.listing import revisions_table
    from rigsplit.store import Store

    with Store(db) as store:
        emit(revisions_table(store))
