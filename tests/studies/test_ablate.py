import json

import pytest

CURES = [("flood", "truncation"), ("risky", "policy"), ("repeat", "recovery"), ("forget", "tracking")]


@pytest.mark.parametrize(
    ("slip", "module"),
    [("format", "parsing"), *(pytest.param(*cure, marks=pytest.mark.slow) for cure in CURES)],
)
def test_ablate_names_the_module_that_cures_a_planted_weakness(project, slip, module):
    solution = [{"tool": "bash", "args": {"command": f"echo {n} >> n"}} for n in range(5)]
    for number in range(9):  # With 7 modules, the exact test needs 9 tasks that all flip.
        project.task(f"t{number}", check="test $(wc -l < n) = 6", scripts={"n": "start\n"}, solution=solution)
    project.configure(models=[{"name": "sim-perfect", "api": "simulated", "extra_body": {slip: 1}}])
    project.cli("run", "--config", project.config)
    out, err = project.cli("ablate", "--config", project.config)
    report = json.loads(project.cli("report", "--format", "json")[0])
    assert [row["module"] for row in report["modules"] if row["p_holm"] < 0.05] == [module]
    assert module in out and "72 runs: 63 to make, 9 reused" in err
