"""Task folders in Harbor's format."""

TEST = "if [ -f done.txt ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


def harbor_task(project, name="job", toml="", docker="WORKDIR /app", test=TEST, files=None):
    """A file whose text is None is left out. The config's `images` must give a `base`."""
    folder = project.folder / "tasks" / name
    texts = {
        "task.toml": toml,
        "instruction.md": "Make done.txt.\n",
        "environment/Dockerfile": docker if docker is None else f"FROM base\n{docker}\n",
        "tests/test.sh": test,
        "solution/solve.sh": "touch done.txt\n",
    }
    for path, text in (texts | (files or {})).items():
        if text is not None:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(text.encode())
    return folder
