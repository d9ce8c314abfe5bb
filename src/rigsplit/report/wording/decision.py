"""The decision in words, as labelled rows that the terminal, Markdown and HTML all show in the same order."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rigsplit.analysis.decision import saving
from rigsplit.analysis.ranking import never_passed, short_name
from rigsplit.analysis.types import Answer, Cell, Report
from rigsplit.core.phrase import Phrase
from rigsplit.report.wording.causes import group_title
from rigsplit.report.wording.language import joined, later, plural, tr
from rigsplit.report.wording.numbers import code, dollars, listed, percent
from rigsplit.report.wording.phrases import sentences, worded
from rigsplit.stats.estimates import FEWEST_TASKS

TERMS = later(
    "A system is one model with one scaffold, written model/scaffold. The scaffold is "
    "the prompts, tools and loop around the model. A run is one try at one task, and the pass "
    "rate is the share of runs that do the job. From 80% to 85% is 5 points. Brackets hold the "
    "range in which the true figure probably lies."
)
ANSWERS = {
    Answer.ONLY_SYSTEM: later(
        "{name} passes {rate} of the time. It is the only system here, so there is nothing to choose."
    ),
    Answer.ONLY_SYSTEM_FAILED: later(
        "{name} failed every run. It is the only system here, so there is nothing to choose."
    ),
    Answer.ALL_FAILED: later("No system can be recommended: every scored run failed."),
    Answer.TOO_FEW_SCORED: later(
        "No choice yet: too few systems have a score on enough tasks to be compared."
    ),
    Answer.SEES_CHECK: later(
        "No choice: only some of these scaffolds see the check. Give all or none of them `stop_when_solved`."
    ),
    Answer.ORDER_IS_OPEN: later(
        "No choice yet: runs that are missing or have no score could put {overtakers} ahead of {name}."
    ),
    Answer.NO_SHARED_TASK: later("No choice yet: {name} and {other} have no scored task in common."),
    Answer.BEHIND_ON_SHARED_TASKS: later(
        "No choice yet: {name} has the highest pass rate, but {other} did better on the tasks that both ran."
    ),
    Answer.TOO_FEW_TASKS: later(
        "No choice yet: it takes {fewest_tasks} tasks to tell systems apart, and these share {tasks}."
    ),
    Answer.SWITCH_MODULE_OFF: later("Switch {modules} off when you use {model}."),
    Answer.KEEP_MODULES_ON: later("Keep {modules} switched on."),
    Answer.KEEP_SCAFFOLD: later(
        "Keep {scaffold} as it is for now: no module that was tested has a clear effect."
    ),
    Answer.USE_MODEL: later("Use the model {model}."),
    Answer.USE_SCAFFOLD: later("Use the scaffold {scaffold}."),
    Answer.USE_BOTH: later("Use the model {model} with the scaffold {scaffold}."),
    Answer.BEST_OR_CHEAPER_MODEL: later(
        "Use the scaffold {scaffold}: with {model} for the highest pass rate seen, or with "
        "{other_model} to pay {share} less."
    ),
    Answer.BEST_OR_CHEAPER: later(
        "Use {name} for the highest pass rate seen, or {other} to pay {share} less."
    ),
    Answer.TIE_BEST_IS_CHEAPER: later("Use {name} for now: it ties with {other}, and costs less."),
    Answer.TIE: later("Use {name} or {other} for now: they tie for the highest pass rate seen."),
    Answer.SCAFFOLD_SETTLED: later(
        "Use the scaffold {scaffold}. With it {model} did best, but its lead is not proven."
    ),
    Answer.MODEL_SETTLED: later(
        "Use the model {model}. It did best with {scaffold}, but that lead is not proven."
    ),
    Answer.UNPROVEN_LEAD: later("Use {name} for now: it did best, but its lead is not proven."),
}


class Row(NamedTuple):
    label: str
    text: str
    command: str = ""


class FirstScreen(NamedTuple):
    """The field names are keys of the JSON report. Backticks mark code. A part with nothing to say is empty."""

    answer: str
    result: str
    how_sure: str
    cost: str
    fails_most: str
    next_step: str
    command: str
    verdict: str


def first_screen(report: Report) -> FirstScreen:
    decision, headline = report.decision, report.headline
    chosen, other, verdict = decision.chosen, decision.other, _without_code(headline.verdict)
    return FirstScreen(
        answer=_answer(report, chosen) if chosen else verdict,
        result=joined(_passes(report, report.cell(name)) for name in (chosen, other))
        if chosen and other
        else "",
        how_sure=joined([sentences(decision.how_sure), _without_code(headline.cautions)]),
        cost=sentences(decision.cost),
        fails_most=joined(_fails_most(report, chosen)) if chosen else "",
        next_step=worded(decision.next_step),
        command=decision.command,
        verdict=verdict if chosen else "",
    )


def rows(report: Report, screen: FirstScreen) -> list[Row]:
    subject = tr("Model or scaffold") if report.attribution else tr("In numbers")
    found = [
        Row(tr("How sure"), screen.how_sure),
        Row(tr("Cost"), screen.cost),
        Row(tr("Fails most"), screen.fails_most),
        Row(tr("Next"), screen.next_step, screen.command),
        Row(tr("Modules") if report.modules else subject, screen.verdict),
    ]
    return [row for row in found if row.text]


def _without_code(phrases: Iterable[Phrase]) -> str:
    """The headline marks no code, so a backtick in it is part of a name, and must be escaped."""
    return sentences(phrases).replace("`", "'")


def _answer(report: Report, chosen: Cell) -> str:
    decision, other = report.decision, report.decision.other
    found = report.recommendation
    rivals, overtakers = (found.rivals, found.could_overtake) if found else ([], [])
    return tr(
        ANSWERS[decision.answer],
        name=code(short_name(report, chosen)),
        rate=_rate(chosen),
        overtakers=listed((code(short_name(report, cell)) for cell in overtakers), 2),
        model=code(decision.modules[0].model if decision.modules else chosen.model),
        scaffold=code(report.ablation_of if report.modules else chosen.scaffold),
        modules=listed(dict.fromkeys(code(one.module) for one in decision.modules)),
        other=other and code(short_name(report, other)),
        other_model=other and code(other.model),
        share=other and percent(saving(other)),
        tasks=max((rival.tasks for rival in rivals), default=0),
        fewest_tasks=FEWEST_TASKS,
    )


def _rate(cell: Cell) -> str:
    """Give both bounds, unless runs with no verdict leave the rate as it is."""
    low, high = map(percent, cell.bounds)
    return low if low == high else tr("{low} to {high}", low=low, high=high)


def _passes(report: Report, cell: Cell) -> str:
    name, rate = code(short_name(report, cell)), _rate(cell)
    if cell.mean_cost_usd is None:
        return tr("{name} passes {rate}.", name=name, rate=rate)
    return tr("{name} passes {rate} at {cost} a run.", name=name, rate=rate, cost=dollars(cell.mean_cost_usd))


def _fails_most(report: Report, cell: Cell) -> Iterator[str]:
    """Give the commonest cause in the chosen cell, and count the tasks that no run passed."""
    name, failed, runs = code(short_name(report, cell)), cell.scored - cell.passed, plural(cell.scored, "run")
    if not failed:
        yield tr("{name} failed no run.", name=name)
        if report.causes:
            yield tr("In the other systems, {text}.", text=group_title(report.causes[0]))
    elif cause := report.decision.commonest_cause:
        yield tr("{name} failed {failed:,} of {runs}.", name=name, failed=failed, runs=runs)
        yield tr("Of those, {text}.", text=group_title(cause))
    else:
        message = later("{name} failed {failed:,} of {runs}, and the table does not say why.")
        yield tr(message, name=name, failed=failed, runs=runs)
    if unsolved := [code(task.id) for task in never_passed(report)]:
        message = later("Tasks that no system passed: {count:,} of {total:,} ({names}).")
        if len(report.cells) == 1:
            message = later("Tasks that it never passed: {count:,} of {total:,} ({names}).")
        total = sum(any(task.scored) for task in report.tasks)
        yield tr(message, count=len(unsolved), total=total, names=listed(unsolved, 2))
