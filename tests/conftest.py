import signal

import pytest

from tests.support.project import Project


def pytest_addoption(parser):
    parser.addoption("--draws", type=int, default=2, help="seeds for each property test in tests/faults")


def pytest_configure():
    # A background job or nohup ignores these signals, and so would every command that a test signals.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
