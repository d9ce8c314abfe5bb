"""Images: found, pulled or built once."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rigsplit.core.errors import InputError
from rigsplit.core.files import File
from rigsplit.core.frozen import digest
from rigsplit.core.phrase import Phrase
from rigsplit.core.service import Build
from rigsplit.core.task import WORKSPACE
from rigsplit.sandbox import kit
from rigsplit.sandbox.base import archive
from rigsplit.sandbox.cache import once
from rigsplit.sandbox.containers.engine import Engine
from rigsplit.sandbox.environment import HOME, KIT
from rigsplit.sandbox.keeper import STEP_SECONDS
from rigsplit.sandbox.process import call
from rigsplit.util.scratch import Scratch
from rigsplit.util.text import brief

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


class ImageError(InputError):
    """The engine works, but one image cannot be pulled, built or used."""

    def __init__(self, why: Phrase, network: str = "") -> None:
        """`network` is that of the build that failed."""
        self.why = Phrase("image_built_offline", why=why) if network == "none" else why
        super().__init__(str(self.why))


@dataclass(frozen=True)
class Image:
    id: str
    user: str  # the image's USER, or ""
    workdir: str
    programs: frozenset[str]  # which of the programs that the backend uses are installed
    entrypoint: tuple[str, ...]
    has_healthcheck: bool


async def _build_network(engine: Engine, bridge_only: bool) -> str:
    """A build runs the programs of a task's image, so it needs the same consent as a run."""
    if await engine.has_bridge():
        return "default"
    return "none" if bridge_only else "host"


async def build_own(engine: Engine, tag: str, how: Build, bridge_only: bool) -> None:
    """Build a task's own Dockerfile. The engine's layer cache decides what is done again."""
    network = await _build_network(engine, bridge_only)

    async def make() -> None:
        # From a folder, since .dockerignore is not applied to an archive.
        with Scratch() as folder:
            output = await call(["tar", "-xmpof", "-", "-C", str(folder)], STEP_SECONDS, bytes(how.archive))
            if output.exit_code == 0:
                argv = ["build", "--force-rm", "--network", network, "--tag", tag]
                argv += [f"--build-arg={name}={value}" for name, value in how.args.items()]
                if how.target:
                    argv.append(f"--target={how.target}")
                recipe, root = (Path(folder, path).resolve() for path in (how.dockerfile, how.context))
                if not all(path.is_relative_to(folder.resolve()) for path in (recipe, root)):
                    raise ImageError(Phrase("image_build_leads_out"))
                output = await engine.call(*argv, f"--file={recipe}", str(root), seconds=how.seconds)
        said = " ".join(output.text.split())[-500:]
        if output.timed_out:
            raise ImageError(Phrase("image_build_timed_out", seconds=how.seconds, said=said), network)
        if output.exit_code != 0:
            raise ImageError(Phrase("image_failed_to_build", said=said), network)

    await once(engine.key("build", tag, network), make)


def default_base() -> str:
    return os.environ.get("RIGSPLIT_DOCKER_IMAGE") or "python:3.12-slim"


async def image_for(
    engine: Engine, name: str | None, requirements: tuple[str, ...] = (), bridge_only: bool = False
) -> Image:
    """Return the named image with the packages installed. With no name, return the default image."""
    base = name or default_base()

    async def make() -> Image:
        image = await find(engine, base)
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
        network = await _build_network(engine, bridge_only) if name and bridge_only else "host"
        files = {path: File(content=text.encode()) for path, text in recipe.items()}
        return await build(engine, files, image.id, network)

    # With no packages nothing is built, so the consent makes no difference.
    return await once(engine.key("image", name, base, requirements, bool(requirements) and bridge_only), make)


async def build(engine: Engine, context: Mapping[str, File], salt: str = "", network: str = "host") -> Image:
    """Build a context that holds a Dockerfile, unless the engine has done so before."""
    tag = f"rigsplit:{digest(salt, {path: file.digest() for path, file in context.items()})}"
    if (await engine.call("image", "inspect", tag)).exit_code != 0:
        argv = ["build", "--force-rm", "--network", network, "--tag", tag, "-"]
        output = await engine.call(*argv, seconds=BUILD_SECONDS, stdin=archive(context))
        if output.exit_code != 0:
            raise ImageError(Phrase("sandbox_image_failed", said=output.text.strip()[-1500:]), network)
    return await find(engine, tag)


async def find(engine: Engine, name: str) -> Image:
    """Describe an image, and pull it first if the engine does not have it."""
    inspect = ["image", "inspect", "-f", "{{.Id}}\n{{json .Config}}", "--", name]
    if (found := await engine.call(*inspect)).exit_code != 0:
        pulled = await engine.call("pull", "--quiet", "--", name, seconds=BUILD_SECONDS)
        if (found := await engine.call(*inspect)).exit_code != 0:
            raise ImageError(Phrase("image_not_found", name=name, said=brief(pulled.text, 300)))
    identity, settings = found.text.split("\n")[-3:-1]
    config = json.loads(settings) or {}
    look = "type -P bash tar cat python3; setpriv --no-new-privs true && echo setpriv"
    seen = await engine.call("run", "--rm", "--network", "none", "--entrypoint", "bash", identity, "-c", look)
    programs = frozenset(map(os.path.basename, seen.text.splitlines()))
    if not programs >= {"bash", "tar", "cat"}:
        raise ImageError(Phrase("image_lacks_programs", name=name, said=brief(seen.text, 300)))
    probe = (config.get("Healthcheck") or {}).get("Test") or ["NONE"]
    user, workdir, entrypoint = config.get("User", ""), config.get("WorkingDir", ""), config.get("Entrypoint")
    return Image(identity, user, workdir, programs, tuple(entrypoint or ()), probe != ["NONE"])
