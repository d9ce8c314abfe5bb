from typing import Annotated

from typer import Option

from rigsplit.cli.report import Language
from rigsplit.cli.shared import DEFAULT_DB, Db, ExperimentName, say
from rigsplit.report.wording.language import choose_language


def command(
    db: Db = DEFAULT_DB,
    experiment: ExperimentName = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, help="Default: 7447, or any free one if that is taken.")
    ] = None,
    browser: Annotated[bool, Option("--open", help="Open it in the browser.")] = False,
    lang: Language = "en",
) -> None:
    """Read, search, compare and review runs in a local web viewer."""
    import webbrowser
    from threading import Thread
    from urllib.parse import urlencode

    from rigsplit.report.viewer.server import serve
    from rigsplit.store.browse import Browser

    with Browser(db) as store:
        query = "?" + urlencode({"experiment": store.revision(experiment)}) if experiment else ""

    def ready(address: str) -> None:
        print(f"{address}/{query}", flush=True)
        say(f"Viewing {db}. Ctrl-C stops it.")
        if browser:
            Thread(target=webbrowser.open, args=[f"{address}/{query}"], daemon=True).start()

    serve(db, port, choose_language(lang), ready)
