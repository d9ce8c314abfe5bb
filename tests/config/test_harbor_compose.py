import pytest

from rigsplit.core.service import Build, Service
from tests.config.test_harbor_task import load
from tests.support.harbor import harbor_task

USUAL = """
    build: {context: "${CONTEXT_DIR}"}
    image: ${MAIN_IMAGE_NAME}
    command: [sh, -c, sleep infinity]
    network_mode: ${NETWORK_MODE:-bridge}
    privileged: false
    environment:
      - TEST_DIR=${TEST_DIR}
    volumes:
      - ${HOST_VERIFIER_LOGS_PATH}:${ENV_VERIFIER_LOGS_PATH}
      - ${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}
    deploy:
      resources:
        limits:
          cpus: ${CPUS}
          memory: ${MEMORY}
"""


def composed(project, main, config=None, **keys):
    harbor_task(project, "plain")
    text = f"services:\n  main:\n    {main.strip()}\n"
    harbor_task(project, files={"environment/docker-compose.yaml": text}, **keys)
    return load(project, **config or {})


@pytest.mark.parametrize(("toml", "memory"), [("", 8192), ("environment.memory_mb = 512", 512)])
def test_the_usual_file_changes_nothing(project, toml, memory):
    task, _ = composed(project, USUAL, toml=toml).tasks
    build = Build(archive=task.service.build.archive, bases=("base",))
    assert task.service == Service(build=build, env={"TEST_DIR": "/tests"}, cpus=task.service.cpus)
    assert (task.environment.limits.memory_mb, task.environment.network) == (memory, True)


def test_image_limits_and_network(project):
    main = "{image: 'ubuntu:24.04', mem_limit: 1.5g, cpus: 0.5, pids_limit: 99, network_mode: none}"
    task, _ = composed(project, main, {"images": {"ubuntu:24.04": "mine"}}, docker=None).tasks
    limits = task.environment.limits
    assert (task.image, task.service.workspace_archive, task.service.build) == ("mine", b"", None)
    assert (limits.memory_mb, limits.processes, task.service.cpus) == (1536, 99, 0.5)
    assert not task.environment.network


def test_only_an_allowed_host_variable_is_passed_on(project, monkeypatch):
    monkeypatch.setenv("MINE", "private")
    monkeypatch.setenv("GIVEN", "token")
    main = "environment: {A: '${MINE:-none}', B: 'x${MINE:-y}$$z', C: $GIVEN, D: 1.10, E: true, F: a, MINE: }"
    task, _ = composed(project, main, {"host_variables": ["GIVEN"]}, toml="environment.env.F = 'b'").tasks
    expected = {"A": "none", "B": "xy$z", "C": "${GIVEN}", "D": "1.10", "E": "true", "F": "b", "MINE": ""}
    assert task.service.env == expected and task.service.host_variables == ("GIVEN",)


@pytest.mark.parametrize(
    ("main", "said"),
    [
        ("privileged: true", "privileged, which could weaken isolation"),
        ("cap_add: [NET_ADMIN]", "cap_add"),
        ("network_mode: host", "network_mode to host"),
        ("volumes: ['./data:/data:ro']", "volume of the host at /data"),
        ("volumes: [{type: bind, source: /srv, target: /logs/x}]", "volume of the host at /logs/x"),
        ("extra_hosts: ['h:host-gateway']", "the host's address"),
        ("build: ..", "outside environment/"),
        ("build: {ssh: [default]}", "build.ssh"),
        ("deploy: {resources: {reservations: {devices: [{}]}}}", "reservations.devices"),
        ("sysctls: {a: 1}", "sysctls"),
        ("environment: ['KEY=${KEY}']", "host variable KEY"),
        ("{}\n  db: {image: redis}", "besides main: db"),
    ],
)
def test_what_cannot_be_honoured_is_skipped_by_name(project, main, said):
    [skip] = composed(project, main).skipped
    assert skip.task == "job" and said in str(skip.reason) and not skip.broken


@pytest.mark.parametrize(
    "main",
    [
        "mem_limit: lots",
        "command: 'a \"'",
        "environment: 5",
        "environment: {A: [1]}",
        "volumes: ./a:/a",
        "healthcheck: {test: ls, interval: soon}",
        "user: [a]",
    ],
)
def test_a_faulty_value_names_its_line(project, main):
    [skip] = composed(project, main).skipped
    assert skip.broken and "docker-compose.yaml:3: " in str(skip.reason)
