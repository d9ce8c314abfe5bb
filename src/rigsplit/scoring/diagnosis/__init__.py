"""Where a failed run first went wrong, with no model. Start reading at `order.py`."""

from rigsplit.scoring.diagnosis.experiment import diagnose_experiment
from rigsplit.scoring.diagnosis.order import KINDS, diagnose, kind_named

__all__ = ["KINDS", "diagnose", "diagnose_experiment", "kind_named"]
