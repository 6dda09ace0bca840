"""Writing a matrix's runs as ATIF trajectories, for other tools. They are masked as the site's pages are."""

from dataclasses import replace
from pathlib import Path

from trysquare.agents.command.atif import OURS, Json, to_atif
from trysquare.agents.registry import known_secrets
from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import Transcript
from trysquare.archive.files import to_json, write
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.errors import Refusal
from trysquare.events import caution, note
from trysquare.masking import Secrets, fingerprint
from trysquare.site.excerpts import is_archived
from trysquare.site.view import MatrixView
from trysquare.site.writer import Mask
from trysquare.text import count, first_few
from trysquare.usage import Usage

_NOTES = (
    "Steps have no metrics of their own. The final metrics are the whole run's, with its subagents and compactions. "
    "A subagent's tool calls are among the agent's steps."
)


def export_trajectories(path: Path, out: Path) -> None:
    """Writes `<run id>.json` for each result. A run that cannot be exported costs only its own file."""
    view = MatrixView.open(path)
    matrix = view.matrix
    if view.blind:
        raise Refusal(
            f"A person has runs of {matrix.name} to score blind, and a trajectory tells its run's cell. "
            "Export it once the matrix is complete and its form is ingested."
        )
    if not matrix.results:
        raise Refusal(f"{matrix.name} has no result to export yet. Measure it first.")
    if out.resolve().is_relative_to(path.resolve()):
        raise Refusal(f"{out} is inside the matrix. Give --out a folder of its own.")

    mask = Mask.over(matrix)
    # To whoever reads an agent's commands, `$HOME/bin/x` holds a variable, and `/HOME/bin/x` is still a plain path.
    mask = replace(mask, places=replace(mask.places, prefix="/"))
    secrets = _secrets(matrix)
    failures = []
    for row in matrix.results:
        try:
            trajectory = _trajectory(matrix, row)
        except Refusal as error:
            failures.append(f"The run {row.id} is not exported: {error}.")
            continue
        write(out / f"{row.id}.json", mask(secrets.mask(to_json(trajectory))))

    note(f"Exported {count(len(matrix.results) - len(failures), 'run')} to {out}.")
    empty = [row.id for row in matrix.rows.values() if not row.is_result]
    if empty:
        caution(f"Left out, since they produced nothing: {first_few(empty)}.")
    if failures:
        raise Refusal("\n".join(failures))


def _secrets(matrix: Matrix) -> Secrets:
    """The keys known here, which the machine that measured may not have known."""
    public = set()
    for configuration in matrix.configurations.values():
        public.update(configuration.not_secret)
    return Secrets(frozenset(value for value in known_secrets().values if fingerprint(value) not in public))


def _kept_session(matrix: Matrix, row: Row) -> Transcript:
    sessions = matrix.sessions(row.id)
    if not sessions or not is_archived(sessions[-1]):
        raise Refusal("the archive does not hold its session")
    transcript = read_session(sessions[-1])
    if not transcript.events:
        raise Refusal("its session is empty")
    return transcript


def _trajectory(matrix: Matrix, row: Row) -> Json:
    transcript, ran = _kept_session(matrix, row), matrix.configurations[row.id]
    agent = {
        "name": ran.agent,
        "version": ran.agent_version or "unknown",
        "model_name": ran.model_id or ran.model or matrix.ledger.model,
    }
    trajectory = to_atif(transcript, agent)
    trajectory["session_id"] = f"{matrix.name}/{row.id}"
    trajectory["notes"] = _NOTES if transcript.lists_tools else "This agent did not report its tool calls."
    trajectory["final_metrics"] = _final_metrics(row.usage) | {"total_steps": len(trajectory["steps"])}
    trajectory["extra"][OURS] |= row.model_dump(include={"cell", "task", "repetition", "ended"})
    trajectory["extra"][OURS]["simulated"] = matrix.is_simulated
    return trajectory


def _final_metrics(usage: Usage) -> Json:
    """ATIF counts cached tokens among the prompt's, and calls only those that were read cached."""
    metrics: Json = {
        "total_prompt_tokens": usage.input + usage.cached,
        "total_completion_tokens": usage.output,
        "total_cached_tokens": usage.cacheRead,
        "extra": {"cache_write_tokens": usage.cacheWrite, "turns": usage.turns},
    }
    if usage.cost:  # Zero is no price, and never means free.
        metrics["total_cost_usd"] = usage.cost
    if usage.estimated:
        metrics["extra"]["estimated_cost_usd"] = usage.estimated
    return metrics
