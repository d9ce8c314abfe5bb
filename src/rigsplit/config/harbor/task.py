"""Reads a task folder in Harbor's format. A task that cannot run as its author meant is skipped, with a reason."""

import io
import os
import re
import shlex
import stat
import tarfile
from base64 import b64encode
from collections.abc import Iterator, Mapping
from pathlib import Path
from posixpath import dirname

from rigsplit.config.document import read_text
from rigsplit.config.harbor.compose import Compose, read_compose
from rigsplit.config.harbor.settings import Settings, Unsupported, read_settings
from rigsplit.config.node import Loading
from rigsplit.core.errors import InputError, Problem
from rigsplit.core.experiment import Skip
from rigsplit.core.files import File
from rigsplit.core.phrase import Phrase
from rigsplit.core.service import Healthcheck, Verifier
from rigsplit.core.task import Environment, Limits, Script, Solution, Task
from rigsplit.util.text import brief, path_text

MAX_BYTES, MAX_FILES = 256 << 20, 10_000  # for each of environment/, tests/ and solution/
# These apply where Harbor sets no limit. The loop limit is high, because an agent that waits for a build
# repeats the same step.
_TURNS, _SECONDS, _LOOP = 10_000, 86_400, 10
_LIMITS = {"memory_mb": 8192, "disk_mb": 10_240, "processes": 4096}
_CANARY = re.compile(r"(?i)\s*(#.*canary.*|<!--.*canary.*-->\s*)")
_HOST_VARIABLE = re.compile(r"(?s)\$\{([^}:]+)(?::-(.*))?\}")
_IMAGE_NAME = re.compile(
    r"""(?im)(^\ufeff?[ \t]*FROM[ \t]+(?:--\S+[ \t]+)*|--from=|^[ \t]*ARG[ \t]+\w+=["']?)([\w./:@-]+)"""
)
_SKILLS = "Skills are installed in {}. Each folder there has a SKILL.md that says when and how to use it."
_COMPOSE = "environment/docker-compose.yaml"


def is_harbor_folder(folder: Path) -> bool:
    def has(*names: str) -> bool:
        return all((folder / name).is_file() for name in names)

    return has("task.toml") or has("instruction.md", "tests/test.sh") or has("task.yaml", "run-tests.sh")


def read_harbor_folder(folder: Path, loading: Loading, max_turns: int | None) -> Task | None:
    """Return the task, or None if it is skipped. The reason is then added to `loading.skipped`."""
    name = path_text(os.path.basename(os.path.abspath(folder)))
    try:
        if not (folder / "task.toml").exists() and (folder / "run-tests.sh").exists():
            raise Unsupported(Phrase("terminal_bench_1"))
        settings = read_settings(_text(folder, "task.toml"), folder / "task.toml")
        name = settings.task.name or name
        reasons = settings.unsupported()
        if (folder / "trajectory.json").exists():
            reasons.append(Phrase("starts_from_trajectory"))
        if reasons:
            raise Unsupported(*reasons)
        task = _Reader(folder, name, settings, loading).task(max_turns)
    except Unsupported as error:
        loading.skipped.append(Skip(task=name, reason=error.why))
    except (InputError, OSError) as error:
        loading.skipped.append(
            Skip(task=name, reason=Phrase.literal(brief(path_text(str(error)), 700)), broken=True)
        )
    else:
        if unknown := list(settings.unknown_keys()):
            loading.notes.append(
                Phrase("unknown_keys_ignored", task=name, keys=brief(", ".join(unknown), 600))
            )
        return task
    return None


def local_image(name: str, images: Mapping[str, str]) -> str:
    def short(full: str) -> str:
        return full.removeprefix("docker.io/").removeprefix("library/").removesuffix(":latest")

    return next((local for public, local in images.items() if short(public) == short(name)), name)


def _broken(path: Path, message: str) -> InputError:
    return InputError(Problem(message, str(path)))


def _inside(path: Path, folder: Path) -> Path:
    if not Path(os.path.realpath(path)).is_relative_to(folder.resolve()):
        raise _broken(path, "is a link that leads out of the task's folder")
    return path


def _text(folder: Path, name: str) -> str:
    own = Loading()
    text = read_text(_inside(folder / name, folder), own)
    own.finish()
    return text or ""


class _Reader:
    def __init__(self, folder: Path, name: str, settings: Settings, loading: Loading) -> None:
        self._folder, self._name, self._settings, self._loading = folder, name, settings, loading
        self._host_variables: set[str] = set()
        self._has_compose = (folder / _COMPOSE).exists()
        self._compose = Compose()
        if self._has_compose:
            self._compose = read_compose(_text(folder, _COMPOSE), folder / _COMPOSE, settings)

    def task(self, max_turns: int | None) -> Task:
        settings, machine = self._settings, self._settings.environment
        tests = self._files("tests")
        if "test.sh" not in tests:
            raise _broken(self._folder / "tests/test.sh", "no such file")
        self._loading.scripts |= {
            (self._folder / script).resolve() for script in ("tests/test.sh", "solution/solve.sh")
        }
        compose = self._compose
        recipe = f"environment/{compose.build.dockerfile}"
        has_recipe = (self._folder / recipe).is_file()
        # Beside a Dockerfile, a compose file's image is only the name for what is built.
        ready_made = machine.docker_image
        if compose.image and (ready_made or not has_recipe):
            ready_made = compose.image
        if not (has_recipe or ready_made):
            raise _broken(self._folder, f"has neither {recipe} nor a docker_image")
        context = b"" if ready_made and (has_recipe or self._has_compose) else self._context()
        archive = self._loading.spool.keep(context) if context else b""
        args = {name: local_image(value, self._loading.images) for name, value in compose.build.args.items()}
        build = compose.build.but(
            archive=archive,
            args=args,
            bases=self._bases(recipe, args) if context and not ready_made else (),
            seconds=machine.build_timeout_sec,
        )
        env = compose.env | self._variables(compose.host_env | machine.env)
        # The order matters: the agent gets only the host variables that were found before this line.
        environment = self._environment()
        verifier = Verifier(
            files=tests, user=settings.verifier.user, env=self._variables(settings.verifier.env)
        )
        solution = self._solution()
        stated = (
            [Healthcheck(**machine.healthcheck.model_dump(include=set(Healthcheck.model_fields)))]
            if machine.healthcheck
            else []
        )
        service = compose.service.but(
            build=None if ready_made else build,
            env=env,
            host_variables=tuple(sorted(self._host_variables)),
            cpus=compose.cpus or machine.cpus,
            healthchecks=(*compose.service.healthchecks, *stated),
            agent_user=settings.agent.user,
            workspace=machine.workdir,
            workspace_archive=archive if ready_made else b"",
        )
        image = local_image(ready_made, self._loading.images) if ready_made else None
        category, tags = settings.metadata.get("category"), settings.metadata.get("tags")
        return Task(
            id=self._name,
            description=self._instruction(),
            check=Script(
                name="test.sh", text=tests["test.sh"].data.decode(errors="replace"), verifier=verifier
            ),
            solution=solution,
            max_turns=max_turns or _TURNS,
            loop_limit=_LOOP,
            timeout_seconds=settings.agent.timeout_sec or _SECONDS,
            script_timeout_seconds=settings.verifier.timeout_sec or 600,
            environment=environment,
            image=image or f"rigsplit-task:{build.digest('seconds')}",
            service=service,
            category=category if isinstance(category, str) else None,
            tags=tuple(map(str, tags)) if isinstance(tags, list) else (),
            source=path_text(os.path.abspath(self._folder)),
        )

    def _instruction(self) -> str:
        lines = _text(self._folder, "instruction.md").split("\n")
        while lines and (not lines[0].strip() or _CANARY.fullmatch(lines[0][:1000])):
            lines.pop(0)
        if not lines:
            raise _broken(self._folder / "instruction.md", "is empty")
        skills = self._settings.environment.skills_dir
        return "\n".join(lines).rstrip() + (f"\n\n{_SKILLS.format(skills)}" if skills else "")

    def _environment(self) -> Environment:
        """What the task states wins over the config, and the config over Harbor's defaults."""
        machine, config = self._settings.environment, self._loading.environment
        limits = {key: value for key, value in _LIMITS.items() if key not in config.limits.model_fields_set}
        stated = {"memory_mb": machine.memory_mb, "disk_mb": machine.storage_mb} | self._compose.limits
        default = config.network or "network" not in config.model_fields_set
        network = machine.network_mode == "public" if machine.network_mode else default
        return Environment(
            secrets=tuple(sorted(self._host_variables)),
            network=network and not self._compose.offline,
            limits=Limits(**limits | {key: value for key, value in stated.items() if value}),
        )

    def _variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """An allowed host variable stays as ${NAME}, since its value must not be stored."""
        values = dict(env)
        for name, value in env.items():
            if found := _HOST_VARIABLE.fullmatch(value):
                wanted, fallback = found.groups()
                allowed = wanted in self._loading.host_variables
                if allowed and wanted in os.environ:
                    self._host_variables.add(wanted)
                    values[name] = f"${{{wanted}}}"
                elif fallback is not None:
                    values[name] = fallback
                elif allowed:
                    raise Unsupported(Phrase("host_variable_not_set", name=wanted))
                else:
                    raise Unsupported(Phrase("host_variable_not_allowed", name=wanted))
        return values

    def _solution(self) -> Solution | None:
        """Return one script that writes /solution and runs it. No agent's sandbox ever holds those files."""
        try:
            if "solve.sh" not in (files := self._files("solution")):
                return None
            env = self._variables(self._settings.solution.env)
        except Unsupported as error:
            self._loading.notes.append(Phrase("solution_left_out", task=self._name, why=error.why))
            return None
        lines = []
        for name, file in files.items():
            path, text = f"/solution/{name}", file.data.decode(errors="replace")
            write = f"printf %s {shlex.quote(text)}"
            if re.search("[\0\ufffd]|END_OF_SOLUTION", text):
                write = f"printf %s {b64encode(file.data).decode()} | base64 -d"
            lines.append(f"mkdir -p {shlex.quote(dirname(path))} && {write} >{shlex.quote(path)}")
            if file.executable or name == "solve.sh":
                lines.append(f"chmod +x {shlex.quote(path)}")
        from_host = {f"${{{name}}}" for name in self._host_variables}
        words = [
            f"{name}={value if value in from_host else shlex.quote(value)}"
            for name, value in ({"DEBIAN_FRONTEND": "noninteractive"} | env).items()
        ]
        lines.append(" ".join([*words, "/solution/solve.sh"]))
        return Solution(script=Script(name="solve.sh", text="\n".join(lines)))

    def _walk(self, top: str, follow_links: bool) -> Iterator[tuple[str, Path]]:
        root = _inside(self._folder / top, self._folder)
        folders, size, count = [root] if root.is_dir() else [], 0, 0
        while folders:
            for path in sorted(folders.pop().iterdir()):
                if path.name == "__pycache__" and follow_links:
                    continue
                status = _inside(path, self._folder).stat() if follow_links else path.lstat()
                size, count = size + status.st_size, count + 1
                if size > MAX_BYTES or count > MAX_FILES:
                    raise Unsupported(
                        Phrase("folder_too_large", folder=top, megabytes=MAX_BYTES >> 20, files=MAX_FILES)
                    )
                if stat.S_ISDIR(status.st_mode):
                    folders.append(path)
                elif not (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)):
                    raise _broken(path, "is not a file, a folder or a link")
                yield path_text(path.relative_to(root)), path

    def _files(self, top: str) -> dict[str, File]:
        files = {}
        for name, path in list(self._walk(top, follow_links=True)):
            if path.name == ".harborignore":
                raise Unsupported(Phrase("has_ignore_file", path=f"{top}/{name}"))
            if path.is_file():
                data = path.read_bytes()
                if name.endswith(".sh"):  # as an editor on Windows saves it
                    data = data.removeprefix(b"\xef\xbb\xbf")
                    data = data.replace(b"\r\n", b"\n") if re.match(b".*\r\n", data) else data
                kept = self._loading.spool.keep(data)
                files[name] = File(content=kept, executable=bool(path.stat().st_mode & stat.S_IXUSR))
        return files

    def _context(self) -> bytes:
        """environment/ as an archive that is the same on every machine: modes are kept as Git keeps them."""
        if not (entries := list(self._walk("environment", follow_links=False))):
            return b""
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
            for name, path in entries:
                member, data = tarfile.TarInfo(name), b""
                member.mode = 0o755 if path.lstat().st_mode & stat.S_IXUSR else 0o644
                if name == self._compose.build.dockerfile:
                    data = _IMAGE_NAME.sub(self._rename, _text(self._folder, f"environment/{name}")).encode()
                elif path.is_symlink():
                    member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
                elif path.is_dir():
                    member.type = tarfile.DIRTYPE
                else:
                    data = path.read_bytes()
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        return packed.getvalue()

    def _bases(self, recipe: str, args: Mapping[str, str]) -> tuple[str, ...]:
        named = (name for _, name in _IMAGE_NAME.findall(_text(self._folder, recipe)))
        return tuple(sorted({*(local_image(name, self._loading.images) for name in named), *args.values()}))

    def _rename(self, found: re.Match[str]) -> str:
        return found[1] + local_image(found[2], self._loading.images)
