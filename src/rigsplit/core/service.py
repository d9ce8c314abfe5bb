"""A container as a task describes it, and the tests that run in it."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from rigsplit.core.files import Data, File
from rigsplit.core.frozen import Frozen


class Healthcheck(Frozen):
    command: str
    interval_sec: NonNegativeFloat = 5
    timeout_sec: PositiveFloat = 30
    start_period_sec: NonNegativeFloat = 0  # failures within it do not count
    start_interval_sec: NonNegativeFloat = 5
    retries: int = 3


class Build(Frozen):
    """How an image is built. Paths start at the top of the archive."""

    archive: Data = b""  # in tar format
    seconds: float = 600
    context: str = "."
    dockerfile: str = "Dockerfile"
    args: dict[str, str] = Field(default={})
    target: str | None = None
    bases: tuple[str, ...] = ()  # the names in the Dockerfile and in `args` that may be those of images


class Service(Frozen):
    """A container that starts as its image and the task say. None leaves the image's own setting."""

    build: Build | None = None  # None: the image is ready-made
    user: str | None = None
    workdir: str | None = Field(default=None, pattern="^/")
    entrypoint: tuple[str, ...] | None = None
    command: tuple[str, ...] = ()  # empty: an endless sleep
    env: dict[str, str] = Field(default={})
    host_variables: tuple[str, ...] = ()  # the only ones for which a value ${NAME} is filled in
    cpus: float | None = None
    hostname: str | None = None
    hosts: tuple[str, ...] = ()  # NAME:ADDRESS
    shm_mb: int | None = None
    tmpfs: tuple[str, ...] = ()
    image_healthcheck: bool = True  # whether the image's HEALTHCHECK still applies
    healthchecks: tuple[Healthcheck, ...] = ()
    # These apply to the agent's work in it.
    agent_user: str | None = None
    workspace: str | None = None  # None: the workdir
    workspace_archive: Data = b""  # in tar format; unpacked there at the start


class Verifier(Frozen):
    """Tests that are put into /tests once the agent has stopped, and that give their verdict in a reward file."""

    files: dict[str, File]
    user: str | None = None
    env: dict[str, str] = Field(default={})
