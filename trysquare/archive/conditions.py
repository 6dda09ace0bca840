"""What all the runs of a matrix must share. A launch sees to that, and a merge of two branches can undo it."""

import json

from trysquare.archive.commands import matrix_command, overwrite_flags, timeout_flag
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Configuration, Ledger
from trysquare.text import count, first_few

_RUNS_NAMED = 40


def sandbox_of(record: Configuration | Ledger) -> str:
    """The sandbox of a run or of a matrix, in the config's own words."""
    settings = [f'backend = "{record.isolation}"', f'network = "{record.network or "open"}"']
    if record.allow:
        settings.append(f"allow = {json.dumps(sorted(set(record.allow)))}")
    if record.toolchain:
        settings.append(f'toolchain = "{record.toolchain}"')
    return ", ".join(settings)


def mixed_sandboxes(matrix: Matrix) -> str | None:
    """Names the runs of each sandbox, if there are several. A run that did not record its own is left out."""
    runs: dict[str, list[str]] = {}
    for run, configuration in matrix.configurations.items():
        if configuration.isolation:
            runs.setdefault(sandbox_of(configuration), []).append(run)
    if len(runs) < 2:
        return None
    lines = ["The runs were measured in different sandboxes, which could pass for an effect."]
    for sandbox, ids in runs.items():
        lines.append(f"  {count(len(ids), 'run')} with {sandbox}: {first_few(sorted(ids), _RUNS_NAMED)}.")
    kept = sandbox_of(matrix.ledger)
    others = [run for sandbox, ids in runs.items() if sandbox != kept for run in ids]
    arms = dict.fromkeys(matrix.rows[run].arm for run in others)
    overwrite = matrix_command("run", matrix.path, *timeout_flag(matrix.ledger), *overwrite_flags(arms))
    lines.append(
        f"No synthesis is published. With {kept} in the config, `{overwrite}` measures the others again."
    )
    return "\n".join(lines)
