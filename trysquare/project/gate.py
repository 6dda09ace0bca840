"""What the pull-request workflow and its scenario must know of the repository."""

import json
import os
from pathlib import Path

from trysquare.workspace.repository import Repository

WORKFLOW = ".github/workflows/trysquare-gate.yml"
SCENARIO = "experiments/gate/pull-request.toml"
_ORIGIN = "refs/remotes/origin/"


def gate_values(root: Path, project: Path) -> dict[str, str]:
    """Each is quoted, which suits TOML and YAML alike."""
    branch, project = _default_branch(Repository(root)), project.resolve()
    experiments = Path(os.path.relpath(project / "experiments", root)).as_posix()
    values = {
        "BRANCH": branch,
        "BASE": f"origin/{branch}",
        "EXPERIMENTS": experiments,
        "NOT_EXPERIMENTS": f"!{experiments}/**",
        "ROOT": os.path.relpath(root, (project / SCENARIO).parent),
    }
    return {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}


def _default_branch(repository: Repository) -> str:
    """The remote's own, where a clone recorded it. The current branch may well be a feature's."""
    if recorded := repository.text("for-each-ref", "--format=%(symref)", f"{_ORIGIN}HEAD"):
        return recorded.removeprefix(_ORIGIN)
    usual = (
        name for name in ("main", "master") if repository.commit(_ORIGIN + name) or repository.commit(name)
    )
    return next(usual, None) or repository.text("branch", "--show-current") or "main"
