import pytest

from rigsplit import sandbox
from rigsplit.core.errors import InputError
from rigsplit.core.service import Service
from rigsplit.core.task import Environment, Task
from rigsplit.sandbox.containers.docker import Docker
from rigsplit.sandbox.containers.engine import Engine


def backend(has_bridge):
    """An engine that answers every question alike, as the programs `true` and `false` do."""

    class Extended(Docker):
        engine = Engine("true" if has_bridge else "false")

        @classmethod
        async def obstacle(cls):
            return None

    return Extended


async def test_a_service_needs_a_backend_that_has_an_engine(monkeypatch):
    extended = backend(has_bridge=True)
    monkeypatch.setattr(sandbox, "BACKENDS", {"extended": extended, "local": sandbox.BACKENDS["local"]})
    task = Task(id="t", description="", image="any", service=Service())
    assert await sandbox.choose_backend("extended", task) is extended
    with pytest.raises(InputError, match="need Docker"):
        await sandbox.choose_backend("local", task)


async def test_a_bridge_needs_no_consent_and_an_engine_without_one_does(monkeypatch):
    monkeypatch.setattr(sandbox, "BACKENDS", {"with": backend(True), "without": backend(False)})
    task = Task(id="t", description="", environment=Environment(network=True, bridge_only=True))
    assert await sandbox.choose_backend("with", task)
    with pytest.raises(InputError, match="allow_network"):
        await sandbox.choose_backend("without", task)
    assert await sandbox.choose_backend("without", task.but(environment=Environment(network=True)))
