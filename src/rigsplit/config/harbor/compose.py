"""Reads a compose file whose only service is the agent's container. A key that we cannot honour, or that would
weaken isolation, makes the task unsupported: no key that matters is dropped.
"""

import math
import platform
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rigsplit.config.document import parse
from rigsplit.config.harbor.settings import Settings, Unsupported
from rigsplit.config.node import Loading, Node
from rigsplit.core.errors import InputError, Problem
from rigsplit.core.phrase import Phrase
from rigsplit.core.service import Build, Healthcheck, Service
from rigsplit.util.text import brief

_HONOURED = (
    *("build", "image", "environment", "working_dir", "user", "command", "entrypoint", "healthcheck"),
    *("cpus", "mem_limit", "pids_limit", "deploy", "shm_size", "tmpfs", "hostname", "extra_hosts"),
    *("network_mode", "networks", "volumes", "platform"),
)
# These change nothing that the agent or the tests can see. No port is ever published on the host.
_WITHOUT_EFFECT = (
    *("container_name", "labels", "logging", "pull_policy", "restart", "init", "tty", "stdin_open"),
    *("ports", "expose", "stop_grace_period", "stop_signal", "mem_reservation", "memswap_limit"),
)
_WEAKEN_ISOLATION = (
    *("privileged", "cap_add", "devices", "device_cgroup_rules", "security_opt", "volumes_from"),
    *("pid", "ipc", "uts", "userns_mode", "cgroup", "cgroup_parent", "use_api_socket"),
)
_BUILD_KEYS = ("context", "dockerfile", "args", "target", "tags", "labels", "cache_from", "pull", "no_cache")
_PROCESSORS = {"x86_64": "amd64", "aarch64": "arm64"}
# A command that only keeps the container alive, as ours does anyway.
_IDLE = re.compile(r"((/\S*/)?(ba)?sh -l?c )?(exec )?(sleep infinity|tail -f /dev/null)|(/\S*/)?(ba)?sh")
_WHOLE_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^$}]*))?\}|\$(\w+)")
# These stand in for what Harbor would choose on the host, so that a task is the same on every machine.
_CONTEXT, _HOST_LOGS, _OWN_IMAGE = "/task/environment", "/task/logs", "harbor-main-image"
_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{(\w+)(?:(:?[-+?])((?:[^{}]|\{[^{}]*\})*))?\})")
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class Compose:
    """The defaults are what a task without a compose file gets."""

    service: Service = field(default_factory=Service)
    build: Build = field(default_factory=Build)
    image: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    host_env: dict[str, str] = field(default_factory=dict)  # ${NAME} or ${NAME:-fallback}, as in task.toml
    cpus: float | None = None
    limits: dict[str, int] = field(default_factory=dict)
    offline: bool = False


def read_compose(text: str, path: Path, settings: Settings) -> Compose:
    own = Loading()
    root = parse(text, path, own)
    own.finish()
    assert root is not None
    root.table()
    services = root["services"].table()
    root["services"]["main"].table()
    own.finish()
    if sidecars := [name for name in services if name != "main"]:
        raise Unsupported(Phrase("compose_has_sidecars", names=brief(", ".join(sidecars))))
    reader = _Reader(root, _harbor_variables(settings))
    try:
        if reasons := list(reader.obstacles()):
            raise Unsupported(*reasons)
        return reader.compose()
    except (ValueError, TypeError, AttributeError) as error:  # a value of the wrong shape, at any depth
        place = reader.last_read
        cause = f": {brief(str(error))}" if type(error) is ValueError else ""
        raise InputError(Problem(f"{place.name} is not valid{cause}", str(path), place.line)) from None


class _Reader:
    def __init__(self, root: Node, variables: Mapping[str, str]) -> None:
        self._root, self._main, self._variables = root, root["services"]["main"], variables
        self.last_read = root

    def _get(self, *keys: str) -> Any:
        """Return a value of the service, with its variables filled in."""
        node = self._main
        for key in keys:
            node = node[key]
        self.last_read = node if node else self.last_read
        return _fill(node, self._variables)

    def obstacles(self) -> Iterator[Phrase]:
        known_at_top = ("services", "version", "name", "volumes", "networks")
        unknown = [key for key in _stated(self._root) if key not in known_at_top]
        for key in _stated(self._main):
            if key in _WEAKEN_ISOLATION:
                yield Phrase("compose_weakens_isolation", key=key)
            elif key not in (*_HONOURED, *_WITHOUT_EFFECT):
                unknown.append(key)
        deploy = self._main["deploy"]
        for name, node, known in (
            ("build", self._main["build"], _BUILD_KEYS),
            ("deploy", deploy, ("resources", "restart_policy", "labels")),
            ("deploy.resources.reservations", deploy["resources"]["reservations"], ("cpus", "memory")),
        ):
            unknown += [f"{name}.{key}" for key in _stated(node) if key not in known]
        if (mode := self._get("network_mode")) not in (None, "", "none", "bridge", "default"):
            yield Phrase("compose_sets_network_mode", mode=brief(str(mode)))
        for name, network in self._root["networks"].table().items():
            if set(_stated(network)) - {"driver", "internal", "name"} or network["driver"].value == "host":
                unknown.append(f"networks.{name}")
        if self._main["networks"].is_table and any(map(_stated, self._main["networks"].value.values())):
            unknown.append("options for networks")
        if any(address == "host-gateway" for _, address in self._hosts()):
            yield Phrase("compose_names_host")
        wanted = self._get("platform")
        if wanted and _PROCESSORS.get(platform.machine(), platform.machine()) not in wanted.split("/"):
            yield Phrase("compose_needs_platform", platform=brief(wanted))
        yield from self._volume_obstacles()
        if unknown:
            yield Phrase("compose_key_unsupported", keys=brief(", ".join(unknown), 200))

    def _volume_obstacles(self) -> Iterator[Phrase]:
        """Harbor's log folders are always there, and a new, empty volume is like any other folder."""
        if not isinstance(volumes := self._get("volumes") or [], list):
            raise ValueError("write a list")
        for volume in volumes:
            if isinstance(volume, dict):
                source, target = volume.get("source") or "", volume.get("target") or ""
            else:
                source, target = volume.split(":")[:2] if ":" in volume else ("", volume)
            declared = self._root["volumes"]
            is_new = not source or (source in declared and not _stated(declared[source]))
            if not is_new and not (source == _HOST_LOGS and target.startswith("/logs")):
                yield Phrase("compose_mounts_host", target=brief(target))

    def compose(self) -> Compose:
        env, host_env = self._environment()
        limits = ("deploy", "resources", "limits")
        stated = {
            "memory_mb": _megabytes(self._get(*limits, "memory") or self._get("mem_limit")),
            "processes": int(self._get(*limits, "pids") or self._get("pids_limit") or 0),
        }
        cpus = float(self._get(*limits, "cpus") or self._get("cpus") or 0)
        if not 0 <= cpus < 1e6:
            raise ValueError("write a number of CPUs")
        image = self._get("image")
        return Compose(
            self._service(),
            self._build(),
            image=None if not image or image.startswith(_OWN_IMAGE) else image,
            env=env,
            host_env=host_env,
            cpus=cpus or None,
            limits={name: value for name, value in stated.items() if value > 0},
            offline=self._is_offline(),
        )

    def _is_offline(self) -> bool:
        networks = self._root["networks"]
        joined = self._get("networks") or ["default"]
        return self._get("network_mode") == "none" or all(networks[name]["internal"].value for name in joined)

    def _service(self) -> Service:
        workdir, tmpfs = self._get("working_dir"), self._get("tmpfs") or ()
        test = self._get("healthcheck", "test")
        return Service(
            user=self._get("user") or None,
            workdir=workdir or None,
            entrypoint=self._words("entrypoint"),
            command=self._words("command") or (),
            hostname=self._get("hostname") or None,
            hosts=tuple(f"{name}:{address}" for name, address in self._hosts()),
            shm_mb=_megabytes(self._get("shm_size")) or None,
            tmpfs=(tmpfs,) if isinstance(tmpfs, str) else tmpfs,
            healthchecks=tuple(filter(None, [self._healthcheck()])),
            image_healthcheck=not test and self._get("healthcheck", "disable") != "true",
        )

    def _words(self, key: str) -> tuple[str, ...] | None:
        if (value := self._get(key)) is None:
            return None
        words = shlex.split(value) if isinstance(value, str) else value
        return () if _IDLE.fullmatch(" ".join(words)) else tuple(words)

    def _hosts(self) -> list[tuple[str, str]]:
        hosts = self._get("extra_hosts") or []
        lines = [f"{name}={to}" for name, to in hosts.items()] if isinstance(hosts, dict) else hosts
        return [(name, address) for name, address in (re.split("[=:]", line, maxsplit=1) for line in lines)]

    def _healthcheck(self) -> Healthcheck | None:
        check = self._get("healthcheck") or {}
        test = check.get("test") or ["NONE"]
        kind, *words = ["CMD-SHELL", test] if isinstance(test, str) else test
        if kind == "NONE" or check.get("disable") == "true":
            return None
        return Healthcheck(
            command=shlex.join(words) if kind == "CMD" else " ".join(words),
            interval_sec=_seconds(check.get("interval") or "30s"),
            timeout_sec=_seconds(check.get("timeout") or "30s"),
            start_period_sec=_seconds(check.get("start_period") or "0s"),
            start_interval_sec=_seconds(check.get("start_interval") or "5s"),
            # Docker first tries after one interval. We also try at once, so we allow one more failure.
            retries=int(check.get("retries") or 3) + 1,
        )

    def _build(self) -> Build:
        build = self._get("build") or {}
        build = {"context": build} if isinstance(build, str) else build
        context = posixpath.normpath(posixpath.join(_CONTEXT, build.get("context") or "."))
        dockerfile = posixpath.normpath(posixpath.join(context, build.get("dockerfile") or "Dockerfile"))
        if ":" in context or not all(f"{path}/".startswith(f"{_CONTEXT}/") for path in (context, dockerfile)):
            raise Unsupported(Phrase("compose_builds_outside"))
        return Build(
            context=posixpath.relpath(context, _CONTEXT),
            dockerfile=posixpath.relpath(dockerfile, _CONTEXT),
            args={name: value for name, value in _as_table(build.get("args")).items() if value is not None},
            target=build.get("target"),
        )

    def _environment(self) -> tuple[dict[str, str], dict[str, str]]:
        self.last_read = node = self._main["environment"]
        env, host_env = {}, {}
        for name, value in _as_table(_fill(node, None)).items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise Unsupported(Phrase("compose_variable_unusable", name=repr(brief(name))))
            value = f"${{{name}:-}}" if value is None else value  # a name alone passes the host's value on
            found = _WHOLE_VARIABLE.fullmatch(value)
            if found and (wanted := found[1] or found[3]) not in self._variables:
                host_env[name] = f"${{{wanted}}}" if found[2] is None else f"${{{wanted}:-{found[2]}}}"
            else:
                env[name] = _fill(node.holding(value), self._variables)
        return env, host_env


def _stated(node: Node) -> list[str]:
    """Return a table's keys, less extensions and those that are off or empty."""
    entries = node.value.items() if node.is_table else ()
    return [key for key, item in entries if item.value and not key.startswith("x-")]


def _harbor_variables(settings: Settings) -> dict[str, str]:
    """Return the variables that Harbor sets for a compose file. An empty limit means that none is stated."""
    machine = settings.environment
    variables = {name: value for name, value in machine.env.items() if "${" not in value} | {
        "CONTEXT_DIR": _CONTEXT,
        "MAIN_IMAGE_NAME": _OWN_IMAGE,
        "PREBUILT_IMAGE_NAME": _OWN_IMAGE,
        "TEST_DIR": "/tests",
        "NETWORK_MODE": "bridge",  # task.toml and the config decide whether it is on
        "CPUS": str(machine.cpus or ""),
        "MEMORY": f"{machine.memory_mb}M" if machine.memory_mb else "",
    }
    for name, folder in (("VERIFIER_LOGS", "verifier"), ("AGENT_LOGS", "agent"), ("ARTIFACTS", "artifacts")):
        variables |= {f"HOST_{name}_PATH": _HOST_LOGS, f"ENV_{name}_PATH": f"/logs/{folder}"}
    return variables


def _fill(node: Node, variables: Mapping[str, str] | None) -> Any:
    """Return a plain value whose scalars are text, as written. With `variables`, those are filled in."""
    if node.is_table:
        return {key: _fill(item, variables) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [_fill(item, variables) for item in node.value]
    if isinstance(node.value, bool):
        return str(node.value).lower()
    if not isinstance(node.value, str):
        return None if node.value is None else node.spelling or str(node.value)
    return node.value if variables is None else _substitute(node.value, variables)


def _substitute(text: str, variables: Mapping[str, str]) -> str:
    def value_of(found: re.Match[str]) -> str:
        name, operator = found[1] or found[2], found[3] or ""
        if not name:
            return "$"
        is_set = bool(variables.get(name)) if operator.startswith(":") else name in variables
        if operator.endswith("+"):
            return _substitute(found[4], variables) if is_set else ""
        if is_set:
            return variables[name]
        if operator.endswith("-"):
            return _substitute(found[4], variables)
        raise Unsupported(Phrase("compose_needs_variable", name=brief(name)))

    return _VARIABLE.sub(value_of, text)


def _as_table(entries: Any) -> dict[str, str | None]:
    """Read a table, or a list of NAME=VALUE. A name alone has the value None."""
    if isinstance(entries, dict):
        return entries
    if isinstance(entries, str):
        raise ValueError("write a table, or a list of NAME=VALUE")
    parts = (entry.partition("=") for entry in entries or ())
    return {name: value if equals else None for name, equals, value in parts}


def _megabytes(size: str | None) -> int:
    """Read a size, such as 512m or 2GB. No size gives 0."""
    if not (found := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmg]?)i?b?", (size or "0").lower())):
        raise ValueError("write a size such as 2G or 512M")
    return math.ceil(float(found[1]) * _BYTES[found[2]] / _BYTES["m"])


def _seconds(duration: str) -> float:
    part = r"(\d{1,9}(?:\.\d+)?)(us|ms|s|m|h)"
    if not re.fullmatch(f"(?:{part})+", duration):
        raise ValueError("write a duration such as 10s or 1m30s")
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, duration))
