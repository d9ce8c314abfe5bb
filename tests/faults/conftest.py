"""Each property here is tried on drawn experiments: a few in `make test`, and many in `make bench-faults`."""


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("draws")))
