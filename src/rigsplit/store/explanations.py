"""Reads and writes the advisor's opinions and calls."""

from rigsplit.core.explanation import Opinion
from rigsplit.store.database import Database
from rigsplit.store.reader import Revision


def read_opinions(store: Database, revision: Revision) -> dict[str, Opinion]:
    """Return each run's newest opinion that stands, by the run's id.

    A run that passes in this revision is left out, since its opinion dates from before it was scored again.
    """
    rows = store.query(
        """SELECT e.run_id, e.json FROM planned p JOIN explanations e USING (run_id)
            JOIN scores s ON s.run_id = p.run_id AND s.rubric = p.rubric
        WHERE p.revision = ? AND json_extract(s.json, '$.passed') IS NOT 1 ORDER BY e.rowid""",
        revision.id,
    )
    opinions = [(run_id, Opinion.model_validate_json(text)) for run_id, text in rows]
    return {run_id: opinion for run_id, opinion in opinions if opinion.stands}


def stored_opinion(store: Database, run_id: str, key: str) -> Opinion | None:
    rows = store.query("SELECT json FROM explanations WHERE run_id = ? AND key = ?", run_id, key)
    return Opinion.model_validate_json(rows[0][0]) if rows else None


def save_opinion(store: Database, run_id: str, key: str, opinion: Opinion) -> None:
    text = opinion.model_dump_json(exclude_defaults=True)
    store.query("REPLACE INTO explanations VALUES (?, ?, ?)", run_id, key, text)


def advisor_cost_usd(store: Database, revision: Revision) -> float:
    """Return what the advisor's priced calls about the revision's runs have cost, in all commands."""
    [(total,)] = store.query(
        """SELECT total(cost_usd) FROM model_calls
        WHERE role = 'advisor' AND run_id IN (SELECT run_id FROM planned WHERE revision = ?)""",
        revision.id,
    )
    return float(total)
