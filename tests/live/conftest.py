import os

import pytest


@pytest.fixture
def live_url():
    if "RIGSPLIT_LIVE_URL" not in os.environ:
        pytest.fail("no model is being served: run `make test-live`", pytrace=False)
    return os.environ["RIGSPLIT_LIVE_URL"]
