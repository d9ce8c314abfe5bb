"""Only an error that comes from the model's output fails a run, whichever kind of agent meets it."""

import pytest

from tests.faults.test_nothing_dropped_or_doubled import AGENT, OUTSIDE
from tests.support.endpoint import Endpoint, Raw, error, events, script
from tests.support.project import sh

CUT = {
    "choices": [{"message": {"content": "Done."}, "finish_reason": "stop"}],
    "system_fingerprint": "fp_ollama",
}
FAULTS = {
    "ollama's window": (Raw(CUT | {"usage": {"prompt_tokens": 1100, "completion_tokens": 2}}), None),
    "a gateway's 413": (Raw("<html>413 Request Entity Too Large</html>", 413), None),
    "azure's filter": (
        error(400, "The prompt triggered the content management policy.", code="content_filter"),
        None,
    ),
    "a stream with no reason": (events({"choices": [{"delta": {"content": "I will"}}]}, "[DONE]"), None),
    "a malformed call": (
        error(500, "The model produced output that does not match the expected peg-native format"),
        False,
    ),
}


@pytest.mark.parametrize("scaffold", ["bare", OUTSIDE], ids=["loop", "outside"])
@pytest.mark.parametrize("fault", FAULTS)
def test_whose_fault_it_is(project, scaffold, fault):
    answer, passed = FAULTS[fault]
    (project.folder / "agent.py").write_text(AGENT)
    project.task(max_turns=3)
    with Endpoint(script(sh("yes many words | head -n 1400"), answer)) as endpoint:
        [run] = project.run(
            models=[{"name": "m", "base_url": endpoint.url, "retries": 0}], scaffolds=[scaffold]
        ).runs
    assert (run.passed, run.score.stop_reason == "provider_error") == (passed, passed is None)


def test_a_spent_daily_quota_stops_the_model_and_says_why(project):
    violations = [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]
    body = {
        "code": 429,
        "message": "You exceeded your current quota.",
        "details": [{"violations": violations}],
    }
    project.task()
    with Endpoint(script(Raw([{"error": body}], 429))) as endpoint:
        process = project.start("run", "--config", project.configure(endpoint, repeats=3, concurrency=1))
        printed = "".join(process.communicate())
    assert process.returncode and len(endpoint.requests) == 1 and "the daily quota is spent" in printed
