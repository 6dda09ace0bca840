"""What a run left, which is all that scoring it needs besides its starting point."""

from dataclasses import dataclass

from trysquare.archive import layout
from trysquare.archive.files import damaged, read_json
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row


@dataclass(frozen=True)
class Evidence:
    prompt: bytes
    response: bytes
    diff: bytes
    sessions: dict[str, bytes]
    """The kept attempt's, by its file name."""


@dataclass(frozen=True)
class Submission:
    """A run as validators get it."""

    arm: str
    run: str
    repetition: int
    evidence: Evidence


def submission_of(matrix: Matrix, row: Row) -> Submission:
    return Submission(row.arm, row.id, row.repetition, evidence_of(matrix, row.id))


def evidence_of(matrix: Matrix, run: str) -> Evidence:
    folder, kept = matrix.run_path(run), matrix.sessions(run)[-1:]
    if not (folder / layout.PATCH).exists() or (matrix.rows[run].has_run_record and not kept):
        raise damaged(folder, f"its {layout.PATCH} or its session is missing")
    prompt, response = matrix.texts(run)
    return Evidence(
        prompt, response, (folder / layout.PATCH).read_bytes(), {p.name: p.read_bytes() for p in kept}
    )


def archived_metrics(matrix: Matrix, run: str, *modes: str) -> dict[str, dict[str, object]]:
    """The metrics in each archived answer of the validators of these modes, by validator."""
    paths = (
        p for mode in modes for p in sorted((matrix.run_path(run) / layout.VALIDATION).glob(f"{mode}*.json"))
    )
    answers = {path.stem: read_json(path) for path in paths}
    return {
        name: answer["metrics"]
        for name, answer in answers.items()
        if isinstance(answer, dict) and isinstance(answer.get("metrics"), dict)
    }
