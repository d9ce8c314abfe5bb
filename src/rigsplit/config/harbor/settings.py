"""Harbor's task.toml, with its old spellings."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.phrase import Phrase
from rigsplit.core.service import Healthcheck
from rigsplit.util.text import brief

_MEGABYTES = {"G": 1024, "M": 1, "K": 1 / 1024}
Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]+$")]
Variables = dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], str]


class Unsupported(Exception):
    """Why a task that may be sound cannot be run here."""

    def __init__(self, *reasons: Phrase) -> None:
        self.why = Phrase("skip_reasons", reasons=reasons)
        super().__init__(str(self.why))


class _Table(BaseModel):
    model_config = ConfigDict(
        extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    def unknown_keys(self) -> Iterator[str]:
        yield from (brief(key, 60) for key in self.model_extra or ())
        for name, value in self:
            if isinstance(value, _Table):
                yield from (f"{name}.{key}" for key in value.unknown_keys())


class _About(_Table):
    name: Line | None = None
    version: Any = None
    description: Any = None
    keywords: Any = None
    authors: Any = None


class _Networked(_Table):
    network_mode: str | None = None
    allowed_hosts: list[str] | None = None


class _Agent(_Networked):
    timeout_sec: PositiveFloat | None = None
    user: Line | None = None


class _Verifier(_Agent):
    env: Variables = Field(default={})
    environment_mode: str = "shared"
    environment: Any = None
    collect: Any = None


class _Solution(_Table):
    env: Variables = Field(default={})


class _Healthcheck(_Table, Healthcheck):
    model_config = ConfigDict(extra="allow")


class _Machine(_Networked):
    build_timeout_sec: PositiveFloat = 600
    docker_image: Line | None = None
    os: str = "linux"
    workdir: Annotated[str, Field(pattern=r"^/[^\x00]*$")] | None = None
    cpus: PositiveFloat | None = None
    memory_mb: PositiveInt | None = None
    storage_mb: PositiveInt | None = None
    gpus: NonNegativeInt = 0
    gpu_types: Any = None
    tpu: Any = None
    allow_internet: bool | None = None
    env: Variables = Field(default={})
    skills_dir: str | None = None
    healthcheck: _Healthcheck | None = None
    mcp_servers: Any = None

    @model_validator(mode="before")
    @classmethod
    def _old_sizes(cls, table: Any) -> Any:
        for old in ("memory", "storage") if isinstance(table, dict) else ():
            if isinstance(table.get(old), str):  # any other is left to be warned of
                if not (
                    size := re.fullmatch(r"(\d{1,12}(?:\.\d*)?) *([GMK])", table.pop(old).strip().upper())
                ):
                    raise ValueError(f"{old} must be a size such as 2G or 512M")
                megabytes = int(float(size[1]) * _MEGABYTES[size[2]])
                if table.setdefault(f"{old}_mb", megabytes) != megabytes:
                    raise ValueError(f"{old} and {old}_mb disagree")
        return table

    def model_post_init(self, context: Any) -> None:
        if self.network_mode is None and self.allowed_hosts is None and self.allow_internet is not None:
            self.network_mode = "public" if self.allow_internet else "no-network"


class Settings(_Table):
    schema_version: Any = None
    version: Any = None
    source: Any = None
    artifacts: Any = None
    steps: Any = None
    multi_step_reward_strategy: Any = None
    task: _About = Field(default_factory=_About)
    metadata: dict[str, Any] = Field(default={})
    agent: _Agent = Field(default_factory=_Agent)
    verifier: _Verifier = Field(default_factory=_Verifier)
    solution: _Solution = Field(default_factory=_Solution)
    environment: _Machine = Field(default_factory=_Machine)

    def unsupported(self) -> list[Phrase]:
        machine, verifier = self.environment, self.verifier
        phases = machine, self.agent, verifier
        modes = {phase.network_mode or machine.network_mode or "public" for phase in phases}
        allowlist = "allowlist" in modes or any(phase.allowed_hosts for phase in phases)
        strange = modes - {"public", "no-network", "allowlist"}
        reasons = {
            Phrase("needs_steps"): self.steps,
            Phrase("needs_system", system=brief(machine.os)): machine.os.lower() != "linux",
            Phrase("needs_gpu"): machine.gpus or machine.tpu,
            Phrase("needs_mcp_servers"): machine.mcp_servers,
            Phrase("needs_separate_verifier"): verifier.environment is not None
            or verifier.environment_mode != "shared",
            Phrase("needs_collect_hooks"): verifier.collect,
            Phrase("needs_allowlist"): allowlist,
            Phrase("unknown_network_mode", mode=repr(brief(min(strange, default="")))): strange,
            Phrase("network_changes"): len(modes) > 1 and not (allowlist or strange),
        }
        return [reason for reason, holds in reasons.items() if holds]


def read_settings(text: str, path: Path) -> Settings:
    try:
        return Settings.model_validate(tomllib.loads(text))
    except ValidationError as failure:
        error = failure.errors()[0]
        keys = [str(key) for key in error["loc"] if key != "[key]"]
        message = f"{brief('.'.join(keys))}: {error['msg'].removeprefix('Value error, ')}"
        raise InputError(Problem(message, str(path), _line(text, keys))) from None
    except RecursionError:
        raise InputError(Problem("is nested too deeply", str(path))) from None
    except ValueError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise InputError(
            Problem(f"not valid TOML: {brief(str(error))}", str(path), int(line[1]) if line else None)
        ) from None


def _line(text: str, keys: list[str]) -> int:
    """Where the last key is first written after its tables are."""
    place = 0
    for key in keys:
        if found := re.compile(rf"(?m)^[^#=\n]*?\b{re.escape(key)}\b").search(text, place):
            place = found.start()
    return text.count("\n", 0, place) + 1
