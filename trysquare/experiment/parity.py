"""Checks that each layer of an archive still follows from the one below it."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from html.parser import HTMLParser
from pathlib import Path, PurePath

from markdown_it import MarkdownIt

from trysquare.agents.pages import embedded_session
from trysquare.agents.registry import known_secrets
from trysquare.agents.sessions import read_session
from trysquare.analysis.build import build_report
from trysquare.analysis.withheld import withheld
from trysquare.archive import format0, layout
from trysquare.archive.commands import matrix_command
from trysquare.archive.files import damaged, read_record
from trysquare.archive.matrix import Matrix, flaws
from trysquare.archive.records import Configuration, Row
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.execution.outcome import mismatch
from trysquare.execution.pricing import priced
from trysquare.experiment.checks import ready_to_score
from trysquare.experiment.rescore import results_of, score_runs, scoring_workload
from trysquare.experiment.workload import dispatcher_for
from trysquare.masking import Secrets, fingerprint
from trysquare.masking.secrets import binary_content
from trysquare.render.synthesis import published_files
from trysquare.scenario.load import Scenario
from trysquare.scenario.validators import Cost
from trysquare.scoring.answer import archived_metrics
from trysquare.text import count, one_line
from trysquare.usage import Usage
from trysquare.workspace.repository import left_out

# MERGED A second look for secrets, before an archive or a site leaves the machine.


def leaks(archive: Path, made_from_it: Iterable[Path] = ()) -> Iterator[str]:
    """Names each file, in an archive or in what was made from it, that holds a secret known here."""
    public = set()
    for path in archive.rglob(layout.CONFIGURATION):
        with suppress(Refusal):
            public |= set(read_record(path, Configuration).not_secret)
    secrets = Secrets(frozenset(each for each in known_secrets().values if fingerprint(each) not in public))
    for path in (*sorted(archive.rglob("*")), *made_from_it):
        if secrets.values and path.is_file() and secrets.found_in(_content(path)).values:
            yield f"{path} holds a secret known on this machine. Remove it, and replace that key."


def _content(path: Path) -> bytes:
    """A session's page holds the session encoded, and a patch holds binary files compressed."""
    data = path.read_bytes()
    if path.suffix == ".patch":
        return data + binary_content(data)
    return data + embedded_session(data) if path.suffix == ".html" else data


# MERGED Whether a published file states the figures that the measures give, in whatever words.
# MERGED
# MERGED An earlier release worded its sentences otherwise, and lacked some tables, columns and keys. So each entry that
# MERGED both files have must be the same, and any other number must be one that the measures give somewhere.


_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?")
_PROSE_KEYS = {"finding", "sentence", "reason", "warnings"}
_NO_PASS = ("undecided", "worse")
_WHAT_WOULD_SETTLE = re.compile(r"About \d+ more [\w ]+ would settle it|Settling it would take [\w ]+")
Place = tuple[str, ...]
"""A table, a row and a column, or a path of JSON keys."""


@dataclass
class Statement:
    """What a file says: its entries by their place, and the rest of its text."""

    entries: dict[Place, str] = field(default_factory=dict)
    prose: list[str] = field(default_factory=list)

    def rows(self) -> set[Place]:
        return {place[:2] for place in self.entries if len(place) > 2}


def disagreements(name: str, archived: bytes, expected: bytes) -> Iterator[str]:
    read = _READERS[PurePath(name).suffix]
    given = read(expected.decode())
    try:
        found = read(archived.decode("utf-8-sig"))
    except (ValueError, RecursionError, csv.Error) as error:
        yield f"{name} cannot be read: {error}"
        return
    _excuse_later_refusals(found, given)
    shared_tables = {row[0] for row in found.rows()} & {row[0] for row in given.rows()}
    if not shared_tables and given.rows():
        yield f"{name} has none of its tables"
    for table, row in sorted(found.rows() ^ given.rows()):
        if table in shared_tables:
            yield f"{name} {'lacks' if (table, row) in given.rows() else 'has an extra'} {row} in {table}"
    for place, value in found.entries.items():
        if value != given.entries.get(place, value):
            yield f"{name} has {value} for {', '.join(place)}; the measures give {given.entries[place]}"
    known = set(_NUMBER.findall(" ".join([*given.prose, *given.entries.values()])))
    unplaced = (value for place, value in found.entries.items() if place not in given.entries)
    for text in (*found.prose, *unplaced):
        if unknown := [number for number in _NUMBER.findall(text) if number not in known]:
            yield f"{name} has {unknown[0]}, which the measures do not give, in: {one_line(text, 300)}"


def _excuse_later_refusals(found: Statement, given: Statement) -> None:
    """An earlier release decided on some cells that the gate now refuses. That is wrong only if it passed them."""
    for place, value in given.entries.items():
        if value.strip('"') == "refused" and found.entries.get(place, "").strip('"') in _NO_PASS:
            found.entries[place] = value
            found.prose = [_WHAT_WOULD_SETTLE.sub("", text) for text in found.prose]


class _PageReader(HTMLParser):
    """A table is known by the heading above it. A plot's own table and marks are a way of drawing, not entries."""

    def __init__(self) -> None:
        super().__init__()
        self.statement = Statement()
        self._text = self._heading = ""
        self._table: list[list[str]] = []
        self._in_a_plot = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag == "figure":
            self._in_a_plot = True
        elif tag in ("style", "svg"):
            self._keep_as_prose()
        elif tag == "tr" and not self._in_a_plot:
            self._table.append([])

    def handle_data(self, data: str) -> None:
        self._text += data

    def handle_endtag(self, tag: str) -> None:
        if tag in ("style", "svg"):
            self._text = ""
        elif tag == "h2":
            self._heading = self._take_text()
        elif tag in ("th", "td") and self._table:
            self._table[-1].append(self._take_text())
        elif tag == "table" and self._table:
            self.statement.entries |= _entries(self._heading, self._table)
            self._table = []
        elif tag in ("p", "li", "dd", "div", "th", "td", "pre", "figure"):
            self._in_a_plot &= tag != "figure"
            self._keep_as_prose()

    def _keep_as_prose(self) -> None:
        self.statement.prose.append(self._take_text())

    def _take_text(self) -> str:
        text, self._text = " ".join(self._text.split()), ""
        return text


def _entries(title: str, table: list[list[str]]) -> dict[Place, str]:
    columns, *rows = table or [[]]
    return {(title, row[0], column): text for row in rows for column, text in zip(columns, row, strict=False)}


def _read_html(text: str) -> Statement:
    reader = _PageReader()
    reader.feed(text)
    return reader.statement


def _read_markdown(text: str) -> Statement:
    return _read_html(MarkdownIt().enable("table").render(text))


def _read_csv(text: str) -> Statement:
    return Statement(_entries("the runs", [*csv.reader(io.StringIO(text, newline=None))]))


def _read_json(text: str) -> Statement:
    statement = Statement()

    def walk(place: Place, value: object) -> None:
        if place and place[-1] in _PROSE_KEYS and not isinstance(value, dict):
            statement.prose.append(json.dumps(value, ensure_ascii=False))
        elif isinstance(value, dict | list):
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                walk((*place, str(key)), each)
        else:
            statement.entries[place] = json.dumps(value, ensure_ascii=False)

    walk((), json.loads(text))
    return statement


_READERS = {".md": _read_markdown, ".html": _read_html, ".csv": _read_csv, ".json": _read_json}


_SHOWN = 20


def audit(
    path: Path, scenarios: Sequence[Scenario], smoke: bool = False, workdir: Path | None = None
) -> None:
    """Audits a matrix, or every matrix in a folder, and refuses if any check fails."""
    if not (paths := layout.matrices_in(path)):
        raise Refusal(f"{path} holds no matrix.")
    failed = 0
    for each in paths:
        note(str(each))
        try:
            matrix = Matrix.read(each)
        except Refusal as refusal:
            failed += _report("readable", iter([str(refusal)]))
            continue
        own = next((scenario for scenario in scenarios if scenario.name == matrix.ledger.scenario), None)
        failed += _report("no known secret", leaks(each))
        failed += _report("each row has its own files", _flaws(matrix))
        failed += _report("layer 1, usage from sessions", _usage(matrix))
        if own:
            failed += _report("layer 2, scores from patches", _scores_from_patches(matrix, own))
        failed += _report("layer 2, scores from the validators' archived output", _scores(matrix))
        if matrix.design:
            failed += _report("layer 3, tables from measures", _tables(matrix))
        else:
            note("  skipped: layer 3. This archive has no verdict settings until it is rendered.")
        if smoke:
            failed += _report("smoke: files whole, model and thinking as declared", _smoke(matrix, workdir))
        failed += _report("nothing that git would leave out", _ignored(matrix))
        if own is None:
            note("  note: given its own scenario, layer 2 also scores every patch again.")
        elif paid := [
            metric for each in own.validators if each.cost is not Cost.FREE for metric in each.metrics
        ]:
            note(f"  note: not scored again, since no script gives them: {', '.join(paid)}")
    if failed:
        raise Refusal(f"parity failed: {count(failed, 'problem')}.")


def _report(check: str, problems: Iterator[str]) -> int:
    found: list[str] = []
    try:
        found.extend(problems)
    except Refusal as refusal:
        found.append(str(refusal))
    note(f"  {'FAILED' if found else 'ok'}: {check}")
    for line in found[:_SHOWN] + [f"and {len(found) - _SHOWN} more"] * (len(found) > _SHOWN):
        note(f"    {line}")
    return len(found)


def _flaws(matrix: Matrix) -> Iterator[str]:
    yield from (str(damaged(matrix.path, f"run {run}: {flaw}")) for run, flaw in flaws(matrix).items())


def _usage(matrix: Matrix) -> Iterator[str]:
    for row in matrix.rows.values():
        tries = matrix.configuration(row.id).tries
        rates = {each.session: each.rates for each in tries}
        spent = [priced(read_session(path), rates.get(path.name, {})) for path in matrix.sessions(row.id)]
        if not spent:
            if row.is_result:
                yield f"run {row.id}: it has no session"
            continue
        pairs = {"usage": (row.usage, spent[-1])}
        if len(tries) == row.attempts:
            pairs["discarded_usage"] = (row.discarded_usage, sum(spent[:-1], Usage()))
            if tries[-1].duration != row.duration:
                yield f"run {row.id}: duration is {row.duration} in the measures, {tries[-1].duration} in its record"
        for name, (measured, found) in pairs.items():
            for key, value in asdict(measured).items():
                excess = value - getattr(found, key)
                if abs(excess) > 1e-9 and not format0.explains_excess(row, key, excess):
                    yield f"run {row.id}: {name}.{key} is {value} in the measures, {getattr(found, key)} in its session"


def _scores(matrix: Matrix) -> Iterator[str]:
    declared = {each.name: each.metrics for each in matrix.design.validators} if matrix.design else {}
    for row in (row for row in matrix.rows.values() if row.is_result):
        answers = archived_metrics(matrix, row.id, *Cost)
        for name, value in row.metrics.items():
            given = [answer[name] for answer in answers.values() if name in answer]
            given = [
                answer[name]
                for by, answer in answers.items()
                if name in declared.get(by, ()) and name in answer
            ] or given
            if (given or row.has_run_record) and not any(_same(value, each) for each in given):
                yield _differs(row, name, given[0] if given else None, "its validator's output")


def _scores_from_patches(matrix: Matrix, scenario: Scenario) -> Iterator[str]:
    scripts = [each.name for each in scenario.free_validators]
    wanted = {row.id: scripts for row in results_of(matrix, scenario, None) if scripts}
    fresh: dict[str, Row] = {}
    note(f"  Scoring {count(len(wanted), 'run')} again, which takes as long as it did the first time.")
    scenario = ready_to_score(scenario, matrix, wanted)
    with dispatcher_for(scenario, scoring_workload(scenario, matrix, wanted)) as dispatcher:
        score_runs(scenario, matrix, dispatcher, wanted, lambda row, _: fresh.update({row.id: row}))
    for run in wanted:
        row, again = matrix.rows[run], fresh[run]
        if row.state != again.state:
            yield f"run {run}: it is {row.state} in the measures, and {again.state} when scored again. {again.detail}"
        else:
            names = dict.fromkeys([*row.metrics, *again.metrics])
            changed = (name for name in names if not _same(row.metrics.get(name), again.metrics.get(name)))
            yield from (_differs(row, name, again.metrics.get(name), "a new scoring") for name in changed)


def _same(one: object, other: object) -> bool:
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _differs(row: Row, metric: str, found: object, where: str) -> str:
    old, new = (one_line(json.dumps(value), 60) for value in (row.metrics.get(metric), found))
    return f"run {row.id}: {metric} is {old} in the measures, {new} in {where}"


def _tables(matrix: Matrix) -> Iterator[str]:
    if reason := withheld(matrix):
        stale = (path.name for pattern in layout.PUBLISHED for path in matrix.path.glob(pattern))
        yield from (f"{name} should not exist. {reason}" for name in stale)
        return
    for reference in [None, *matrix.other_references]:
        for name, expected in published_files(build_report(matrix, reference)).items():
            if (matrix.path / name).exists():
                yield from disagreements(name, (matrix.path / name).read_bytes(), expected)
            else:
                yield f"{name} is missing. `{matrix_command('render', matrix.path)}` writes it."


def _smoke(matrix: Matrix, workdir: Path | None) -> Iterator[str]:
    for row in matrix.rows.values():
        folder, ran, sessions = matrix.run_path(row.id), matrix.configuration(row.id), matrix.sessions(row.id)
        needed = [layout.CONFIGURATION, *([layout.PROMPT, layout.RESPONSE] if row.has_run_record else [])]
        needed += [layout.PATCH] if row.is_result else []
        needed += [f"{layout.VALIDATION}/{name}.json" for name in row.scored_by if name not in row.failures]
        yield from (f"run {row.id}: {name} is missing" for name in needed if not (folder / name).is_file())
        if not sessions and workdir:
            sessions = format0.sessions_left_in(workdir, matrix.name, row.id)
        if len(sessions) != row.attempts:
            yield f"run {row.id}: {count(row.attempts, 'attempt')}, and {count(len(sessions), 'session')}"
        if sessions and row.is_result:
            declared = matrix.arms[row.arm].settings if row.arm in matrix.arms else None
            model, thinking = (declared or ran).model or matrix.ledger.model, (declared or ran).thinking
            if wrong := mismatch(
                read_session(sessions[-1]), model, declared.alias if declared else None, thinking
            ):
                yield f"run {row.id}: {wrong}"


def _ignored(matrix: Matrix) -> Iterator[str]:
    for name in left_out(matrix.path):
        if not name.startswith(f"{layout.PENDING}/"):
            yield f"git ignores {name}, so a clone would lack it"
