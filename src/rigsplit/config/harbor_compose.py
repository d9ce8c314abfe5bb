"""Reads a compose file whose only service is the agent's container. A key that we cannot honour, or that would
weaken isolation, makes the task unsupported: no key that matters is dropped.
"""

import platform
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rigsplit.config.document import parse
from rigsplit.config.harbor_compose_values import (
    CONTEXT,
    HOST_LOGS,
    OWN_IMAGE,
    as_table,
    fill,
    harbor_variables,
    megabytes,
    seconds,
)
from rigsplit.config.harbor_toml import Settings, Unsupported
from rigsplit.config.node import Loading, Node
from rigsplit.core.errors import InputError, Problem
from rigsplit.core.service import Build, Healthcheck, Service
from rigsplit.core.text import brief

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
        raise Unsupported(f"its compose file has services besides main: {brief(', '.join(sidecars))}")
    reader = _Reader(root, harbor_variables(settings))
    try:
        if reasons := list(reader.obstacles()):
            raise Unsupported(f"its compose file {'; it '.join(reasons)}")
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
        return fill(node, self._variables)

    def obstacles(self) -> Iterator[str]:
        known_at_top = ("services", "version", "name", "volumes", "networks")
        unknown = [key for key in _stated(self._root) if key not in known_at_top]
        for key in _stated(self._main):
            if key in _WEAKEN_ISOLATION:
                yield f"sets {key}, which could weaken isolation"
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
            yield f"sets network_mode to {brief(str(mode))}, which could weaken isolation"
        for name, network in self._root["networks"].table().items():
            if set(_stated(network)) - {"driver", "internal", "name"} or network["driver"].value == "host":
                unknown.append(f"networks.{name}")
        if self._main["networks"].is_table and any(map(_stated, self._main["networks"].value.values())):
            unknown.append("options for networks")
        if any(address == "host-gateway" for _, address in self._hosts()):
            yield "gives the host's address in extra_hosts, which could weaken isolation"
        wanted = self._get("platform")
        if wanted and _PROCESSORS.get(platform.machine(), platform.machine()) not in wanted.split("/"):
            yield f"needs the platform {brief(wanted)}"
        yield from self._volume_obstacles()
        if unknown:
            yield f"sets {brief(', '.join(unknown), 200)}, which is not supported"

    def _volume_obstacles(self) -> Iterator[str]:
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
            if not is_new and not (source == HOST_LOGS and target.startswith("/logs")):
                yield f"mounts a volume of the host at {brief(target)}, which could weaken isolation"

    def compose(self) -> Compose:
        env, host_env = self._environment()
        limits = ("deploy", "resources", "limits")
        stated = {
            "memory_mb": megabytes(self._get(*limits, "memory") or self._get("mem_limit")),
            "processes": int(self._get(*limits, "pids") or self._get("pids_limit") or 0),
        }
        cpus = float(self._get(*limits, "cpus") or self._get("cpus") or 0)
        if not 0 <= cpus < 1e6:
            raise ValueError("write a number of CPUs")
        image = self._get("image")
        return Compose(
            self._service(),
            self._build(),
            image=None if not image or image.startswith(OWN_IMAGE) else image,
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
            shm_mb=megabytes(self._get("shm_size")) or None,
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
            interval_sec=seconds(check.get("interval") or "30s"),
            timeout_sec=seconds(check.get("timeout") or "30s"),
            start_period_sec=seconds(check.get("start_period") or "0s"),
            start_interval_sec=seconds(check.get("start_interval") or "5s"),
            # Docker first tries after one interval. We also try at once, so we allow one more failure.
            retries=int(check.get("retries") or 3) + 1,
        )

    def _build(self) -> Build:
        build = self._get("build") or {}
        build = {"context": build} if isinstance(build, str) else build
        context = posixpath.normpath(posixpath.join(CONTEXT, build.get("context") or "."))
        dockerfile = posixpath.normpath(posixpath.join(context, build.get("dockerfile") or "Dockerfile"))
        if ":" in context or not all(f"{path}/".startswith(f"{CONTEXT}/") for path in (context, dockerfile)):
            raise Unsupported("its compose file builds from outside environment/")
        return Build(
            context=posixpath.relpath(context, CONTEXT),
            dockerfile=posixpath.relpath(dockerfile, CONTEXT),
            args={name: value for name, value in as_table(build.get("args")).items() if value is not None},
            target=build.get("target"),
        )

    def _environment(self) -> tuple[dict[str, str], dict[str, str]]:
        self.last_read = node = self._main["environment"]
        env, host_env = {}, {}
        for name, value in as_table(fill(node, None)).items():
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise Unsupported(
                    f"its compose file sets the variable {brief(name)!r}, which bash cannot hold"
                )
            value = f"${{{name}:-}}" if value is None else value  # a name alone passes the host's value on
            found = _WHOLE_VARIABLE.fullmatch(value)
            if found and (wanted := found[1] or found[3]) not in self._variables:
                host_env[name] = f"${{{wanted}}}" if found[2] is None else f"${{{wanted}:-{found[2]}}}"
            else:
                env[name] = fill(node.holding(value), self._variables)
        return env, host_env


def _stated(node: Node) -> list[str]:
    """Return a table's keys, less extensions and those that are off or empty."""
    entries = node.value.items() if node.is_table else ()
    return [key for key, item in entries if item.value and not key.startswith("x-")]
