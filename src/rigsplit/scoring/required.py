"""What required checkpoints do to a run's verdict."""

from collections.abc import Sequence

from rigsplit.core.errors import OutsideStop
from rigsplit.core.phrase import Phrase
from rigsplit.core.score import CheckpointResult
from rigsplit.core.trace import Ending, Output

JUDGE_SILENT = "the judge gave no answer"


def decided(ending: Ending, checkpoints: Sequence[CheckpointResult]) -> Ending:
    """Return the ending as it would be if the check had also tested the required checkpoints."""
    if not ending.passed:
        return ending
    required = [one for one in checkpoints if one.required]
    if missed := [one for one in required if one.held is False]:
        lines = [f"FAIL: the required checkpoint “{one.label}” was missed: {one.evidence}" for one in missed]
        return ending.but(check=Output(exit_code=1, text="\n".join(lines)))
    for one in required:
        if one.held is None:
            reason: OutsideStop = (
                "provider_error" if str(one.evidence).startswith(JUDGE_SILENT) else "checker_error"
            )
            detail = f"the required checkpoint “{one.label}” could not be judged: {one.evidence}"
            return ending.but(stop_reason=reason, detail=Phrase.literal(detail))
    return ending
