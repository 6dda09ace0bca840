"""What a Python validator imports. It loads only the standard library, and little of that."""

from trysquare.assay.metric import CannotJudge, Metric, ProbeTimeout
from trysquare.assay.run import Assay, validator
from trysquare.assay.tools import ToolCall

__all__ = ["Assay", "CannotJudge", "Metric", "ProbeTimeout", "ToolCall", "validator"]
