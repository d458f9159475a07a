"""`sweeps.check`: triage of one forward and backward pass, in the caller's process."""

from sweeps.checking.inquiry import check
from sweeps.checking.result import CheckResult

__all__ = ["CheckResult", "check"]
