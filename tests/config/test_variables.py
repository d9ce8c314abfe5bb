import rigsplit
from tests.support.endpoint import Endpoint
from tests.support.project import commands, last_result


def test_a_variable_is_warned_of_and_not_expanded(project):
    project.task()
    with Endpoint(commands("echo $A; touch done.txt")) as endpoint:
        project.configure(endpoint, environment={"env": {"A": "${HOME}"}})
        ran = project.cli("run", "-c", project.config)
    assert "${HOME}" in last_result(endpoint.requests[-1])
    for shown in (ran, project.cli("validate", "-c", project.config), project.cli("report")):
        assert "in A is used as written" in "".join(shown)


def test_only_settings_that_no_shell_reads_are_warned_of(project):
    project.task(
        solution=[{"tool": "bash", "args": {"command": "echo ${A}"}}], environment={"env": {"B": "${B}"}}
    )
    models = [{"name": "m", "base_url": "http://localhost:1/${STAGE:-dev}/v1"}]
    config = project.configure(models=models, scaffolds=[{"name": "s", "command": "agent ${MODEL}"}])
    first, second = map(str, rigsplit.load_experiment(config).notes)
    assert "config.json:1: ${STAGE} in base_url" in first
    assert "task.yaml:1: ${B} in B" in second
