"""Docker images: found, pulled or built once."""

import json
import os
import shlex
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rigsplit.core.errors import InputError, Problem
from rigsplit.core.files import File
from rigsplit.core.frozen import digest
from rigsplit.core.harbor import Build
from rigsplit.core.task import WORKSPACE
from rigsplit.core.text import brief
from rigsplit.sandbox import kit
from rigsplit.sandbox.archive import archive
from rigsplit.sandbox.cache import once
from rigsplit.sandbox.environment import HOME, KIT
from rigsplit.sandbox.keeper import STEP_SECONDS
from rigsplit.sandbox.process import call

AGENT = "1000"  # the user in the default image
BUILD_SECONDS = 3600

# The root folder is sticky: the agent can make folders there, and cannot move the system's.
_DEFAULT = f"""
RUN command -v curl && command -v git \\
 || (apt-get update && apt-get install -y --no-install-recommends curl git procps iproute2) || :
RUN mkdir {KIT} && python3 -I /recipe/build_kit.py {KIT} "$(cat /recipe/requirements)" "" \\
 && mkdir -p /home {WORKSPACE} && cp -a {KIT}/home {HOME} && chown -hR {AGENT}:{AGENT} {HOME} {WORKSPACE} \\
 && echo agent:x:{AGENT}:{AGENT}::{HOME}:/bin/bash >>/etc/passwd && echo agent:x:{AGENT}: >>/etc/group \\
 && rm -r /recipe
"""
_PACKAGES = "RUN python3 -m pip install --no-cache-dir -r /recipe/requirements && rm -r /recipe\n"
_OFFLINE = {"none": " (It had no network: the engine has no bridge, and the config has no `allow_network`.)"}


class ImageError(InputError):
    """The engine works, but one image cannot be pulled, built or used."""


@dataclass(frozen=True)
class Image:
    id: str
    user: str  # the image's USER, or ""
    workdir: str
    programs: frozenset[str]  # which of the programs that the backend uses are installed
    entrypoint: tuple[str, ...]
    has_healthcheck: bool


async def open_network() -> str:
    """Return the Docker network for a task that has the network on."""
    bridge = await once("bridge", lambda: call(["docker", "network", "inspect", "bridge"], STEP_SECONDS))
    return "bridge" if bridge.exit_code == 0 else "host"


async def _build_network(bridge_only: bool) -> str:
    """A build runs the programs of a task's image, so it needs the same consent as a run."""
    if await open_network() == "bridge":
        return "default"
    return "none" if bridge_only else "host"


async def engine_cpus() -> int:
    count = await once("cpus", lambda: call(["docker", "info", "-f", "{{.NCPU}}"], STEP_SECONDS))
    return next((int(word) for word in count.text.splitlines() if word.isdigit()), 1)


async def build_context(tag: str, context: bytes, how: Build, seconds: float, bridge_only: bool) -> None:
    """Builds a task's own Dockerfile. The engine's layer cache decides what is done again."""

    network = await _build_network(bridge_only)

    async def make() -> None:
        # From a folder, since .dockerignore is not applied to an archive.
        with tempfile.TemporaryDirectory(prefix="rigsplit-") as folder:
            output = await call(["tar", "-xmpof", "-", "-C", folder], STEP_SECONDS, context)
            if output.exit_code == 0:
                argv = ["docker", "build", "--force-rm", "--network", network, "--tag", tag]
                argv += [f"--build-arg={name}={value}" for name, value in how.args.items()]
                if how.target:
                    argv.append(f"--target={how.target}")
                recipe, root = (Path(folder, path).resolve() for path in (how.dockerfile, how.context))
                if not all(path.is_relative_to(Path(folder).resolve()) for path in (recipe, root)):
                    raise ImageError("its build follows a link that leads out of environment/")
                output = await call([*argv, f"--file={recipe}", str(root)], seconds)
        if output.exit_code != 0:
            what = f"took over {seconds:g} s to build" if output.timed_out else "failed to build"
            raise ImageError(
                f"its image {what}: {' '.join(output.text.split())[-500:]}{_OFFLINE.get(network, '')}"
            )

    await once(("build", os.environ.get("DOCKER_HOST"), tag, network), make)


async def image_for(name: str | None, requirements: tuple[str, ...], bridge_only: bool = False) -> Image:
    """Return the named image with the packages installed. With no name, return the default image."""
    base = name or os.environ.get("RIGSPLIT_DOCKER_IMAGE") or "python:3.12-slim"

    async def make() -> Image:
        image = await find(base)
        if name and not requirements:
            return image
        recipe = kit.recipe() | {"requirements": "\n".join(requirements)}
        pip = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_INDEX_URL": os.environ.get("PIP_INDEX_URL")}
        if requirements and os.path.isfile(certificates := os.environ.get("PIP_CERT", "")):
            recipe["ca.pem"] = Path(certificates).read_text(errors="replace")
            pip["PIP_CERT"] = "/recipe/ca.pem"
        settings = "".join(f"ARG {key}={shlex.quote(value)}\n" for key, value in pip.items() if value)
        steps = f"{_PACKAGES}USER {image.user or 0}\n" if name else _DEFAULT
        recipe["Dockerfile"] = f"FROM {base}\nUSER 0\n{settings}COPY . /recipe\n{steps}"
        network = await _build_network(bridge_only) if name and bridge_only else "host"
        return await build(
            {path: File(content=text.encode()) for path, text in recipe.items()}, image.id, network
        )

    return await once(("image", os.environ.get("DOCKER_HOST"), name, base, requirements, bridge_only), make)


async def build(context: Mapping[str, File], salt: str = "", network: str = "host") -> Image:
    """Builds a context that holds a Dockerfile, unless the engine has done so before."""
    tag = f"rigsplit:{digest(salt, {path: file.digest() for path, file in context.items()})}"
    if (await call(["docker", "image", "inspect", tag], STEP_SECONDS)).exit_code != 0:
        argv = ["docker", "build", "--force-rm", "--network", network, "--tag", tag, "-"]
        if (output := await call(argv, BUILD_SECONDS, archive(context))).exit_code != 0:
            raise ImageError(
                f"cannot build the sandbox's image:\n{output.text.strip()[-1500:]}{_OFFLINE.get(network, '')}"
            )
    return await find(tag)


async def find(name: str) -> Image:
    """Describe an image, and pull it first if the engine does not have it."""
    inspect = [
        "docker",
        "image",
        "inspect",
        "-f",
        "{{.Id}}\n{{json .Config}}",
        "--",
        name,
    ]
    if (found := await call(inspect, STEP_SECONDS)).exit_code != 0:
        pulled = await call(["docker", "pull", "--quiet", "--", name], BUILD_SECONDS)
        if (found := await call(inspect, STEP_SECONDS)).exit_code != 0:
            fix = "correct its name, or pull or build it by hand"
            raise ImageError(Problem(f"cannot get the image {name}: {brief(pulled.text, 300)}", fix=fix))
    identity, settings = found.text.split("\n")[-3:-1]
    config = json.loads(settings) or {}
    look = "type -P bash tar cat python3; setpriv --no-new-privs true && echo setpriv"
    argv = ["docker", "run", "--rm", "--network", "none", "--entrypoint", "bash", identity, "-c"]
    seen = await call([*argv, look], STEP_SECONDS)
    programs = frozenset(map(os.path.basename, seen.text.splitlines()))
    if not programs >= {"bash", "tar", "cat"}:
        message = f"the image {name} must run bash, tar and cat: {brief(seen.text, 300)}"
        raise ImageError(Problem(message, fix="install them in the image"))
    probe = (config.get("Healthcheck") or {}).get("Test") or ["NONE"]
    user, workdir, entrypoint = config.get("User", ""), config.get("WorkingDir", ""), config.get("Entrypoint")
    return Image(identity, user, workdir, programs, tuple(entrypoint or ()), probe != ["NONE"])
