"""Tool calls, and which files they wrote."""

from __future__ import annotations

import os

from trysquare.assay.metric import CannotJudge

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from trysquare.agents.transcript import ToolUse


class ToolCall:
    """One call of a tool, as the agent made it."""

    def __init__(self, name: str, arguments: dict[str, Any], failed: bool = False) -> None:
        self.name, self.arguments, self.failed = name, arguments, failed
        self._use: ToolUse | None = None
        self._cwd = ""

    def wrote(self, path: str | os.PathLike[str]) -> bool:
        """Whether it wrote that file of the tree. A shell command is read, not run: see the manual."""
        from trysquare.agents.sessions import tool_use
        from trysquare.assay.shell import written_by

        use = self._use or tool_use(self.name, self.arguments)
        if use.shell is not None:
            written = written_by(use.shell)
        elif self.failed:
            return False
        elif use.writes is None:
            raise CannotJudge(f'the tool "{self.name}" is unknown, so nothing tells what it wrote')
        else:
            written = list(use.writes)
        root = self._cwd or "/"
        return os.path.normpath(os.path.join(root, path)) in {
            os.path.normpath(os.path.join(root, each)) for each in written
        }

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ToolCall):
            return NotImplemented
        return (self.name, self.arguments, self.failed) == (other.name, other.arguments, other.failed)

    def __repr__(self) -> str:
        return f"ToolCall({self.name!r}, {self.arguments!r}, failed={self.failed})"


def tool_call(use: ToolUse, cwd: str) -> ToolCall:
    call = ToolCall(use.name, use.arguments, use.failed)
    call._use, call._cwd = use, cwd
    return call
