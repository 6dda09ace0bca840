"""What a Python validator imports. It loads only the standard library, and little of that."""

from trysquare.assay.metric import CannotJudge, Metric, ProbeTimeout
from trysquare.assay.run import Assay, ToolCall, validator

__all__ = ["Assay", "CannotJudge", "Metric", "ProbeTimeout", "ToolCall", "validator"]
