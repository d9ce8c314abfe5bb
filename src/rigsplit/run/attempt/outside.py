"""Puts an outside agent to work in a sandbox that has been set up."""

from collections.abc import Iterator, Sequence

from rigsplit.agent.outside.instructions import unread_files
from rigsplit.agent.outside.process import OutsideAgent
from rigsplit.agent.outside.proxy import Proxy
from rigsplit.agent.outside.services import TaskTools, UserService
from rigsplit.agent.user import SimulatedUser
from rigsplit.core.phrase import Phrase
from rigsplit.models.base import Model
from rigsplit.run.attempt import Attempt


async def work_outside(
    attempt: Attempt, model: Model, auxiliaries: Sequence[Model], user: SimulatedUser | None
) -> None:
    spec = attempt.spec
    proxy = Proxy(spec, model, auxiliaries, attempt.meter, attempt.redactor, attempt.check.solved)
    tools = TaskTools(attempt.toolbox, attempt.meter, proxy)
    services = {"mcp": tools.handle}
    if user:
        services["user"] = UserService(spec.task, user, proxy).handle
    try:
        async with attempt.clock.outside_agent(spec.seconds, lambda: attempt.meter.seconds):
            await OutsideAgent(spec, attempt.sandbox, attempt.meter, proxy).work(services)
    finally:
        await tools.close()
        attempt.notices += _notices(attempt, proxy, tools.connected)
        proxy.recorder.keep_last_calls()
        attempt.tools = proxy.recorder.tools()
        attempt.opening_turns = tuple(proxy.recorder.opening_turns)


def _notices(attempt: Attempt, proxy: Proxy, used_mcp: bool) -> Iterator[Phrase]:
    """Name the parts of the task and the scaffold that did not reach the agent."""
    task, steps = attempt.task, attempt.meter.steps
    if proxy.not_served:
        yield proxy.not_served
    if task.user and not proxy.recorder.turns and not proxy.ended.done():
        yield Phrase("never_wrote_to_user")
    if not steps:
        if used_mcp:
            yield Phrase("connected_but_got_no_reply")
        return
    if (task.tool_sources or task.recorded_tools) and not used_mcp:
        yield Phrase("never_connected_to_tools")
    earlier = [one.content.strip() for one in task.messages if one.role == "user"]
    sent = [message.content for step in steps for message in step.request.new]
    if earlier and not any(attempt.redactor.text(earlier[0]) in text for text in sent):
        yield Phrase("earlier_messages_not_shown")
    if attempt.spec.scaffold.agent:
        yield from unread_files(attempt.spec.scaffold, sent, attempt.redactor)
    if warning := proxy.editor.warning():
        yield warning
