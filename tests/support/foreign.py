"""Other harnesses' results: files that they really wrote, and edited copies."""

import json
import uuid
from pathlib import Path

DATA = Path(__file__).parents[1] / "data"
JOB, LOGS = DATA / "harbor-job", DATA / "inspect-logs"


def write(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(value))
    return file


def edited(value, changes):
    """`a__b=1` sets value["a"]["b"]."""
    for path, new in changes.items():
        *parents, last = path.split("__")
        place = value
        for name in parents:
            place = place[int(name) if name.isdigit() else name]
        place[last] = new
    return value


def trial(job, task="t", reward=1, model="m", agent="a", **changes):
    """Adds a trial to a job, from one that Harbor wrote. Returns its folder."""
    result = json.loads((JOB / "t1__C9y8vQs" / "result.json").read_text())
    name = f"t__{len(list(job.glob('*'))):03}"
    own = {
        "id": str(uuid.uuid5(uuid.NAMESPACE_URL, str(job / name))),
        "task_name": task,
        "config__task__path": task,
        "config__agent__model_name": model,
        "config__agent__kwargs": {},
        "agent_info__name": agent,
        "verifier_result__rewards": reward if isinstance(reward, dict | None) else {"reward": reward},
    }
    edited(result, own | changes)
    write(job / name / "config.json", result["config"])
    return write(job / name / "result.json", result).parent


def log(file, **changes):
    """A JSON log of two samples, from one that Inspect wrote: a fail under two scorers, and an error."""
    value = json.loads((LOGS / "troubled.json").read_text(encoding="utf-8"))
    return write(file, edited(value, {"eval__task_id": file.stem} | changes))
