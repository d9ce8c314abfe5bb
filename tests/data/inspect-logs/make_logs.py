"""Writes the logs in this folder with the real Inspect and its mock model. The replies are scripted.

Run a copy of it in an empty folder outside any repository, with a Python that has inspect-ai.
"""

import shutil

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.log import write_eval_log
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes, match
from inspect_ai.solver import solver
from inspect_ai.tool import ToolError, tool


@tool
def add():
    async def execute(a: int, b: int):
        """Adds two numbers.

        Args:
            a: The first.
            b: The second.
        """
        if a < 0:
            raise ToolError("a is negative")
        return a + b

    return execute


@solver
def adder(tools: bool = True, crash: bool = False):
    async def solve(state, generate):
        if crash and state.sample_id == 2:
            raise RuntimeError("the solver broke")
        state.tools = [add()] if tools else []
        return await generate(state)

    return solve


def scripted(name):
    def reply(messages, tools, choice, config):
        a, b = map(int, messages[0].text.split()[-3::2])
        results = [message for message in messages if message.role == "tool"]
        if not tools:
            output = ModelOutput.from_content(name, "答案是 4" if name == "large" else "No idea")
        elif len(results) < 2:
            output = ModelOutput.for_tool_call(name, "add", {"a": a if results else -a, "b": b})
        else:
            output = ModelOutput.from_content(name, f"答案是 {results[-1].text}")
        output.usage = ModelUsage(
            input_tokens=10, input_tokens_cache_read=5, output_tokens=3, total_tokens=18
        )
        return output

    return get_model(f"mockllm/{name}", custom_outputs=reply)


def write(file, model, solve, scorer, count=3, **options):
    samples = [Sample(id=n, input=f"计算 {n} + 3", target=str(n + 3)) for n in range(1, count + 1)]
    task = Task(name="sums", dataset=samples, solver=solve, scorer=scorer)
    form = file.rpartition(".")[2]
    [log] = eval(task, scripted(model), log_dir="logs", log_format=form, display="none", **options)
    broken = [sample for sample in log.samples if sample.error]
    if not broken:
        shutil.copy(log.location, file)
        return
    for sample in broken:  # tracebacks name this machine's folders
        for holder in (sample, *(event for event in sample.events if event.event == "error")):
            holder.error.traceback = holder.error.traceback_ansi = "Traceback (most recent call last): ..."
    write_eval_log(log, file)


for model in ("small", "large"):
    write(f"grid/{model}-tools.eval", model, adder(), match())
    write(f"grid/{model}-plain.eval", model, adder(tools=False), match())
write("troubled.json", "small", adder(False, True), [match(), includes()], 2, fail_on_error=False)
write("limited.eval", "small", adder(), match(), 1, message_limit=3, epochs=2)
