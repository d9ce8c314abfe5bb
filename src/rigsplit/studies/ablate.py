"""An experiment that runs one scaffold whole, and with each of its modules off in turn."""

from collections.abc import Sequence
from typing import Any

from rigsplit.agent.modules import MODULES
from rigsplit.core.errors import InputError, Problem
from rigsplit.core.experiment import Experiment, Scaffold


def without(scaffold: Scaffold, module: str) -> Scaffold:
    kept = {name: settings for name, settings in scaffold.modules.items() if name != module}
    return scaffold.but(name=f"{scaffold.name}-no-{module}", modules=kept)


def switched_on(module: str, seconds: float) -> dict[str, Any]:
    """Return the settings with which a study switches a module on, in runs of that many seconds."""
    settings = MODULES[module].Settings().model_dump(mode="json")
    if module == "timeout":  # In a short run, the default would come too late to act.
        settings["seconds"] = min(settings["seconds"], seconds / 4)
    return settings


def ablation(experiment: Experiment, modules: Sequence[str] = ()) -> Experiment:
    """Return an experiment that takes apart the scaffold with the most modules."""
    whole = max(experiment.scaffolds, key=lambda scaffold: len(scaffold.modules))
    if not whole.modules:
        raise InputError(
            Problem(f"the scaffold {whole.name} has no module to switch off", fix="add --scaffold full")
        )
    if unknown := [name for name in modules if name not in whole.modules]:
        fix = f"use one of {', '.join(whole.modules)}"
        raise InputError(Problem(f"the scaffold {whole.name} has no module {unknown[0]!r}", fix=fix))
    parts = [without(whole, name) for name in dict.fromkeys(modules or whole.modules)]
    return experiment.but(scaffolds=(whole, *parts), ablation_of=whole.name)
