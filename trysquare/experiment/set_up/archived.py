"""Agent files as a matrix keeps them, for all the work that must not need the branch."""

from dataclasses import replace
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.agent_files import read_agent_files
from trysquare.archive.files import read_record
from trysquare.archive.records import ArmRecord
from trysquare.scenario.arm import Arm


def archived_arm(arm: Arm, matrix: Path) -> Arm | None:
    """None unless the arm awaits its agent files, and the matrix took them from the source that it still names."""
    path = matrix / layout.arm_folder(arm.cell, arm.task) / "arm.json"
    if not (arm.awaits_agent_files and arm.settings.agent_files and path.exists()):
        return None
    record = read_record(path, ArmRecord)
    recorded = record.settings.agent_files
    if recorded is None or recorded.as_declared != arm.settings.agent_files:
        return None
    files = {**arm.files, **read_agent_files(matrix, record)}
    return replace(arm.with_settings(agent_files=recorded), files=files)
