"""Diagnoses an experiment's failures again, with what its other runs show."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from rigsplit.core.phrase import Phrase
from rigsplit.core.score import RunResult, Score
from rigsplit.core.task import Task
from rigsplit.core.version import versioned_digest
from rigsplit.scoring.diagnosis.case import Case
from rigsplit.scoring.diagnosis.learning import Lessons, learn, passing_by_task
from rigsplit.scoring.diagnosis.order import diagnose_case, signs
from rigsplit.scoring.diagnosis.symptom import Clues
from rigsplit.scoring.verdict import decided
from rigsplit.store import Store, Writer
from rigsplit.store.reader import Revision

_SAMPLE = 600  # about how many runs are held in memory to learn from
_PER_TASK = 8  # the most passing runs of a task that a failure is compared with


def diagnose_experiment(writer: Writer, revision: Revision) -> int:
    """Update the stored diagnoses of the revision's failed runs, and return how many changed."""
    rows = writer.verdicts(revision.id)
    stamp = versioned_digest([row[:3] for row in rows])[:12]
    stale = {run_id: rubric for run_id, rubric, passed, old in rows if passed == 0 and old != stamp}
    if not stale:
        return 0
    results = writer.results(str(revision))
    tasks = {task.id: task for task in results.experiment.tasks}
    scaffolds = {scaffold.name: scaffold for scaffold in results.experiment.scaffolds}
    by_task: dict[str, list[RunResult]] = defaultdict(list)
    for run in results.runs:
        if run.passed is not None:
            by_task[run.task].append(run)
    sample = {run.id: load_case(writer, run, tasks[run.task]) for run in _sample(by_task)}
    lessons = learn_with_control(list(sample.values()))

    changed = 0
    for name, runs in by_task.items():
        failed = [run for run in runs if run.id in stale and not run.passed]
        passed = [run for run in runs if run.passed][:_PER_TASK] if failed else []
        passing = [sample.get(run.id) or load_case(writer, run, tasks[name]) for run in passed]
        updated: list[tuple[str, str, Score]] = []
        for run in failed:
            assert run.id and run.score
            found, scaffold = run.score.diagnosis, scaffolds[run.scaffold]
            if not _rests_on_replay(run.score, tasks[name]):
                case = sample.get(run.id) or load_case(writer, run, tasks[name])
                found = diagnose_case(case, scaffold, run.score.suspect_check, passing, lessons)
            if found != run.score.diagnosis:
                changed += 1
            updated.append((run.id, stale[run.id], run.score.but(diagnosis=found, diagnosed_among=stamp)))
        writer.update_diagnoses(updated)
    return changed


def load_case(store: Store, run: RunResult, task: Task) -> Case:
    assert run.id and run.score
    trace = store.trace(run.id)
    ending, score = trace.ending, run.score
    assert ending
    if score.replayed_check:
        ending = ending.but(check=score.replayed_check, stop_reason=score.stop_reason, violated=())
    if not run.passed:
        ending = decided(ending, score.checkpoints)
    if task.imported_from:
        # Each conversation starts in its own words. The rest of the task may have been edited by `rescore`.
        own = store.run_spec(run.id).task
        task = task.but(description=own.description, context=own.context)
    return Case(trace.but(ending=ending), task, score.checkpoints, bool(run.passed), run.id)


def _rests_on_replay(score: Score, task: Task) -> bool:
    """A replay's protected files and final state are not stored, so a diagnosis that read them must stay."""
    broke_rule = score.diagnosis is not None and score.diagnosis.kind == "broke_constraint"
    return score.replayed_check is not None and (task.same_as_solution or broke_rule)


def _sample(by_task: dict[str, list[RunResult]]) -> list[RunResult]:
    """Choose a few passing and failing runs of each task, from tasks that are spread over the experiment."""
    groups = [
        [run for run in runs if run.passed][:_PER_TASK] + [run for run in runs if not run.passed][:_PER_TASK]
        for runs in by_task.values()
    ]
    stride = 1 + sum(map(len, groups)) // _SAMPLE
    return [run for group in groups[::stride] for run in group]


def learn_with_control(cases: Sequence[Case]) -> Lessons:
    """Learn what is harmless. Then measure each sign: one that passing runs show as often is no evidence."""
    lessons, passing = learn(cases), passing_by_task(cases)
    fired: dict[bool, Counter[tuple[str, Phrase]]] = {True: Counter(), False: Counter()}
    for case in cases:
        others = [one for one in passing[case.task.id] if one is not case]
        fired[case.passed].update({symptom.sign for symptom in signs(Clues(case, others, lessons))})
    runs = Counter(case.passed for case in cases)
    common = frozenset(
        sign
        for sign, count in fired[True].items()
        if count > 1 and count * runs[False] >= fired[False][sign] * runs[True]
    )
    return replace(lessons, common_signs=common)
