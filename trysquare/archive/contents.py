"""What a report needs of a matrix, as a value. It has no path, so nothing that holds it can open a file."""

from dataclasses import dataclass

from trysquare.archive.records import ArmRecord, Configuration, Design, Ledger, Row


@dataclass(frozen=True, kw_only=True)
class Contents:
    name: str
    ledger: Ledger
    design: Design | None
    hypothesis: str
    rows: dict[str, Row]
    arms: dict[str, ArmRecord]
    cells: list[str]
    tasks: list[str | None]
    commits: list[str]
    """Those that the results were measured on."""
    configurations: dict[str, Configuration]
    """For each cell, what its first valid run really ran."""
    launches: dict[str, str]
    """For each run, when its launch began. For one that does not say, the day of its session, or empty."""
    without_context: list[str]
    """The arms where `context = true` found nothing to load."""
    masked_patches: list[Row]
    """The runs that were scored on other bytes than their agent wrote."""
    session_pages: dict[str, list[str]]
    """For each run that has some, their paths in the matrix."""

    @property
    def valid(self) -> list[Row]:
        return [row for row in self.rows.values() if row.state == "valid"]
