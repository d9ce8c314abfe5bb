import io
import zipfile

import pytest

import rigsplit

SOLUTION = "#!/bin/bash\necho 42 > answer.txt\n"


def load(project, files):
    folder = project.task(scripts={"solution.sh": SOLUTION, "setup.sh": "mkdir logs\n"})
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return rigsplit.load_experiment(tasks=[folder], need_models=False)


def test_backups_are_left_out_without_a_word(project):
    names = [
        *(".ipynb_checkpoints/solution-checkpoint.sh", ".ipynb_checkpoints/task-checkpoint.yaml"),
        *("solution copy.sh", "solution copy 2.sh", "check - 副本.sh", "check - 副本 (2).sh", "check (1).sh"),
        *(
            "check - Kopie.sh",
            "check - копия.sh",
            "solution的副本.sh",
            "task copy.md",
            "check.sh.orig",
            "check.sh~",
        ),
        *("#check.sh#", ".#check.sh", "._check.sh", ".check.sh.swn", ".solution.sh.un~", "check.sh.~1~"),
        *(".history/solution_20250101120000.sh", "Copy of check.sh", "Solution.SH.old", "solution.bak"),
        *(
            "task copy.yaml",
            "task.yaml.save",
            "solution_old.sh",
            "check (Li's conflicted copy 2025-01-01).sh",
        ),
    ]
    loaded = load(project, dict.fromkeys(names, "an older version\n"))
    assert (loaded.tasks[0].files, loaded.notes) == ({}, ())


def zipped(text):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("job/a.sh", text)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes/x.txt", SOLUTION),
        ("x", SOLUTION.replace("\n", "\r\n").encode("utf-8-sig")),
        ("verify.sh", "# mine\ntest -f done.txt\n"),
        ("solution_v2.sh", "older"),
        *((name, "older") for name in ("check.sync-conflict-20250101-AB.sh", "check_BASE_12.sh")),
        ("backup/check.sh", "older"),
        ("draft.yaml", "max_turns: 3\nsolution: [{tool: bash}]\n"),
        *((name, "older") for name in ("solution2.sh", "check.sh.1", "solution.sh.txt", "old_check.sh")),
        ("job.zip", zipped(SOLUTION)),
    ],
)
def test_a_likely_copy_is_left_out_with_a_warning(project, name, content):
    loaded = load(project, {name: content})
    assert loaded.tasks[0].files == {}
    [note] = loaded.notes
    assert f"{name}: is left out of the workspace" in str(note)


def test_honest_files_stay(project):
    names = [
        *("check_data.sh", "healthcheck.sh", "solution_template.sh", "solution.py", "check.log", "setup.py"),
        *("task description.md", "run_check.sh", "setup.sh.in", ".ci/setup.sh", "check_数据.sh"),
        *("task1.md", "task-2.yaml", "tasks.yaml", "setup_local.sh", "app/check.sh", "app/check.sh.bak"),
        *(
            "data copy.csv",
            "notes.txt~",
            ".ipynb_checkpoints/a-checkpoint.ipynb",
            "backup/setup.sh",
            "bad.zip",
        ),
    ]
    files = dict.fromkeys(names, "honest content\n")
    files |= {
        "README.md": "Make done.txt.",
        "lab.yaml": "solution: saline\nvolume: 3\n",
        "a.zip": zipped("a"),
    }
    loaded = load(project, files)
    assert (set(loaded.tasks[0].files), loaded.notes) == (set(files), ())
