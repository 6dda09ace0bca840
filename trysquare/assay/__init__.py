"""What a Python validator imports. It loads only the standard library, and little of that."""

from trysquare.assay.metric import CannotJudge, Metric, ProbeTimeout
from trysquare.assay.run import Assay
from trysquare.assay.tools import ToolCall
from trysquare.assay.wrapper import validator

__all__ = ["Assay", "CannotJudge", "Metric", "ProbeTimeout", "ToolCall", "validator"]
