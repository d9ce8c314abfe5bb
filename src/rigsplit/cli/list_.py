from rigsplit.cli.shared import DEFAULT_DB, Db


def command(db: Db = DEFAULT_DB) -> None:
    """List the stored experiments and their revisions."""
    from rigsplit.report.listing import print_revisions
    from rigsplit.store import Store

    with Store(db) as store:
        print_revisions(store)
