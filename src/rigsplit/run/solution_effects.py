"""Finds what a task's solution does, so that a failed run can be compared with it."""

from functools import partial

from pydantic_core import to_json

from rigsplit.core.errors import InputError, Stop
from rigsplit.core.run_spec import RunSpec
from rigsplit.core.task import Action
from rigsplit.core.trace import Call, Ending, Event, SolutionEffects, Step
from rigsplit.run.attempt import run_attempt
from rigsplit.run.reference import Once, solution_spec
from rigsplit.run.secrets import redactor_for
from rigsplit.run.solutions import actions_of, follow
from rigsplit.sandbox import isolates

_MAX_CALL_BYTES = 50_000  # of all the calls together
_known = Once[tuple[str, SolutionEffects | None]]()


async def with_solution_effects(run: RunSpec, ending: Ending) -> Ending:
    """Add the solution's effects to a failed run's ending, if it is safe and useful to find them."""
    task = run.task
    if ending.passed is not False or ending.file_changes is None or not task.solution:
        return ending
    # Nobody asked for this play, so it must not reach anything outside a sandbox.
    if task.reaches_outside or not isolates(run.sandbox):
        return ending
    in_files = any(str(one.path[0]).startswith("/") for one in ending.state_differences if one.path)
    if task.same_as_solution and not (in_files or task.solution.plan):
        return ending
    spec = solution_spec(run)
    start_state, effects = await _known.get(spec, partial(_play, spec, run.solution))
    # A scaffold's files are part of the start. Any other difference there makes the two ends incomparable.
    if start_state != ending.start_state and not run.scaffold.files:
        return ending
    return ending.but(solution_effects=effects)


async def _play(spec: RunSpec, known: tuple[Action, ...]) -> tuple[str, SolutionEffects | None]:
    """Return the solution's starting state and effects. A solution that does not pass is no guide.

    `known` holds its actions if a simulated model was given them.
    """
    solution = spec.task.solution
    assert solution
    events: list[Event] = []
    try:
        actions = known or await actions_of(solution, spec)
        ending = await run_attempt(
            spec.but(task=spec.task.but(same_as_solution=False)), [partial(follow, actions)], events.append
        )
    except (Stop, InputError):
        return "", None
    if not ending.passed or ending.stop_reason != "done" or ending.file_changes is None:
        return "", None
    made = [call for event in events if isinstance(event, Step) for call in event.calls]
    calls = tuple(Call(tool=one.tool, args=one.real_args or one.args) for one in made if one.succeeded)
    keep_calls = solution.plan and len(to_json([call.args for call in calls])) <= _MAX_CALL_BYTES
    effects = SolutionEffects(file_changes=ending.file_changes, planned_calls=calls if keep_calls else None)
    return ending.start_state, redactor_for(spec).record(effects)
