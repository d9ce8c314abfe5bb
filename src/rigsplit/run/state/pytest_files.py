"""Tells the task's own pytest settings and hooks from those that the agent wrote."""

import base64
import hashlib
import json
import zlib
from collections.abc import Iterable
from posixpath import basename

from rigsplit.sandbox.base import Sandbox
from rigsplit.sandbox.environment import PYTEST_OWN_FILES

_NAMES = (
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_LONGEST_VARIABLE = 120_000  # Linux starts no program with a variable over 128 KB


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class PytestFiles:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._at_start: dict[str, bytes] | None = None  # None if nothing suggests that pytest will run

    async def _read(self, paths: Iterable[str]) -> dict[str, bytes] | None:
        """Read those among `paths`, and those in the folders above, where pytest also looks."""
        above = ["", "/tmp"] if self._sandbox.isolates else []
        inside = [path for path in paths if basename(path) in _NAMES]
        return await self._sandbox.read(
            [*inside, *(f"{folder}/{name}" for folder in above for name in _NAMES)]
        )

    async def note_start(self, paths: Iterable[str]) -> None:
        task = self._sandbox.task
        named = any(script and "pytest" in script.text for script in (task.check, *task.checkpoint_scripts))
        if not task.verifier and (named or any(basename(path) in _NAMES for path in paths)):
            self._at_start = await self._read(paths)

    @property
    def in_use(self) -> bool:
        return self._at_start is not None

    async def variables(self, paths: Iterable[str], agent_running: bool) -> dict[str, str]:
        """Return the variables for checks. With none, pytest ignores all such files, whoever wrote them."""
        if self._at_start is None or (now := await self._read(paths)) is None:
            return {}
        originals: dict[str, dict[str, str]] = {}
        for path, content in now.items():
            if content != self._at_start.get(path):
                original = base64.b64encode(self._at_start.get(path, b"")).decode()
                originals.setdefault(_hash(content), {})[self._sandbox.to_real_paths(path)] = original
        own = {self._sandbox.to_real_paths(path): _hash(content) for path, content in self._at_start.items()}
        known = {"paths": own, "originals": originals, "agent_running": agent_running}
        packed = base64.b64encode(zlib.compress(json.dumps(known).encode())).decode()
        variables = {"RIGSPLIT_PYTEST_FILES": packed} if len(packed) < _LONGEST_VARIABLE else {}
        # The guard lives in the sandbox's own Python. Any other can only take all of the files or none.
        if not originals:
            variables["PYTEST_ADDOPTS"] = PYTEST_OWN_FILES
            if self._sandbox.task.image:
                variables["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = ""
        return variables
