"""The workload on mini-swe-agent: its local environment, in threads as its batch runner uses, saving each trace."""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

model, runs, at_once = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
config = get_config_from_spec("mini.yaml")


def run(number: int) -> str:
    agent = DefaultAgent(
        LitellmModel(model_name=f"openai/{model}", cost_tracking="ignore_errors"),
        LocalEnvironment(cwd=tempfile.mkdtemp(dir=".")),
        system_template=config["agent"]["system_template"],
        instance_template=config["agent"]["instance_template"],
    )
    status = agent.run("Write the log.")["exit_status"]
    agent.save(Path(f"{number}.traj.json"))
    return status


with ThreadPoolExecutor(at_once) as pool:
    assert set(pool.map(run, range(runs))) == {"Submitted"}
