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
from trysquare.analysis.status import withheld
from trysquare.archive import formats, layout
from trysquare.archive.commands import matrix_command
from trysquare.archive.files import damaged, read_record
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Configuration, Row
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.execution.outcome import mismatch
from trysquare.execution.pricing import priced
from trysquare.experiment.rescore import results_of, score_runs, scoring_workload
from trysquare.experiment.resolve import resolve_archived
from trysquare.experiment.task_checks import ready_to_score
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

_MOST_SHOWN = 20


def audit(
    path: Path, scenarios: Sequence[Scenario], smoke: bool = False, workdir: Path | None = None
) -> None:
    """Audits a matrix, or every matrix in a folder, and refuses if any check fails."""
    matrices = layout.matrices_in(path)
    if not matrices:
        raise Refusal(f"{path} holds no matrix.")
    failed = 0
    for folder in matrices:
        note(str(folder))
        failed += _audit_matrix(folder, scenarios, smoke, workdir)
    if failed:
        raise Refusal(f"parity failed: {count(failed, 'problem')}.")


def _audit_matrix(folder: Path, scenarios: Sequence[Scenario], smoke: bool, workdir: Path | None) -> int:
    """Reports each check of one matrix, and returns the number of problems."""
    try:
        matrix = Matrix.read(folder)
    except Refusal as refusal:
        return _report("readable", [str(refusal)])
    own = None
    for scenario in scenarios:
        if scenario.name == matrix.ledger.scenario:
            own = scenario
            break
    failed = _report("no known secret", leaks(folder))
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
        return failed
    paid: list[str] = []
    for validator in own.validators:
        if validator.cost is not Cost.FREE:
            paid += validator.metrics
    if paid:
        note(f"  note: not scored again, since no script gives them: {', '.join(paid)}")
    return failed


def _report(check: str, problems: Iterable[str]) -> int:
    """Runs a check, says how it went, and returns the number of problems. A refusal on the way is one more."""
    found: list[str] = []
    try:
        found.extend(problems)
    except Refusal as refusal:
        found.append(str(refusal))
    note(f"  {'FAILED' if found else 'ok'}: {check}")
    for line in found[:_MOST_SHOWN]:
        note(f"    {line}")
    if len(found) > _MOST_SHOWN:
        note(f"    and {len(found) - _MOST_SHOWN} more")
    return len(found)


def _flaws(matrix: Matrix) -> Iterator[str]:
    for run, flaw in matrix.flaws().items():
        yield str(damaged(matrix.path, f"run {run}: {flaw}"))


def _usage(matrix: Matrix) -> Iterator[str]:
    """Checks each row's tokens, price and duration against its sessions and its record of attempts."""
    for row in matrix.rows.values():
        attempts = matrix.configuration(row.id).tries
        rates = {attempt.session: attempt.rates for attempt in attempts}
        spent = []
        for path in matrix.sessions(row.id):
            spent.append(priced(read_session(path), rates.get(path.name, {})))
        if not spent:
            if row.is_result:
                yield f"run {row.id}: it has no session"
            continue
        is_recorded = len(attempts) == row.attempts
        if is_recorded and attempts[-1].duration != row.duration:
            yield f"run {row.id}: duration is {row.duration} in the measures, {attempts[-1].duration} in its record"
        yield from _usage_differences(row, "usage", row.usage, spent[-1])
        if is_recorded:
            yield from _usage_differences(
                row, "discarded_usage", row.discarded_usage, sum(spent[:-1], Usage())
            )


def _usage_differences(row: Row, name: str, measured: Usage, in_sessions: Usage) -> Iterator[str]:
    for key, value in asdict(measured).items():
        found = getattr(in_sessions, key)
        if abs(value - found) > 1e-9 and not formats.explains_excess(row, key, value - found):
            yield f"run {row.id}: {name}.{key} is {value} in the measures, {found} in its session"


def _scores(matrix: Matrix) -> Iterator[str]:
    """Checks each metric against the archived answer of the validator that declares it, or else of any."""
    validators = matrix.design.validators if matrix.design else []
    declared = {validator.name: validator.metrics for validator in validators}
    for row in matrix.results:
        answers = archived_metrics(matrix, row.id, *Cost)
        for metric, value in row.metrics.items():
            from_any, from_its_own = [], []
            for validator, answer in answers.items():
                if metric in answer:
                    from_any.append(answer[metric])
                    if metric in declared.get(validator, ()):
                        from_its_own.append(answer[metric])
            given = from_its_own or from_any
            if any(_same(value, each) for each in given):
                continue
            if given or row.has_run_record:
                yield _differs(row, metric, given[0] if given else None, "its validator's output")


def _scores_from_patches(matrix: Matrix, scenario: Scenario) -> Iterator[str]:
    """Scores every patch again with the free validators, and checks the rows against that."""
    scenario = resolve_archived(scenario, matrix.path)
    scripts = [each.name for each in scenario.free_validators]
    wanted = {row.id: scripts for row in results_of(matrix, scenario, None) if scripts}
    fresh: dict[str, Row] = {}
    note(f"  Scoring {count(len(wanted), 'run')} again, which takes as long as it did the first time.")
    tasks = ready_to_score(scenario, scenario.tasks, matrix, wanted)
    with dispatcher_for(scenario, scoring_workload(scenario, tasks, matrix, wanted)) as dispatcher:
        score_runs(scenario, matrix, dispatcher, wanted, lambda row, _: fresh.update({row.id: row}))
    for run in wanted:
        row, again = matrix.rows[run], fresh[run]
        if row.state != again.state:
            yield f"run {run}: it is {row.state} in the measures, and {again.state} when scored again. {again.detail}"
            continue
        for metric in row.metrics | again.metrics:
            if not _same(row.metrics.get(metric), again.metrics.get(metric)):
                yield _differs(row, metric, again.metrics.get(metric), "a new scoring")


def _same(one: object, other: object) -> bool:
    """Compares as JSON, where true is not 1."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _differs(row: Row, metric: str, found: object, where: str) -> str:
    old = one_line(json.dumps(row.metrics.get(metric)), 60)
    new = one_line(json.dumps(found), 60)
    return f"run {row.id}: {metric} is {old} in the measures, {new} in {where}"


def _tables(matrix: Matrix) -> Iterator[str]:
    """Checks the published files against those that the measures give today."""
    reason = withheld(matrix)
    if reason:
        for pattern in layout.PUBLISHED:
            for path in matrix.path.glob(pattern):
                yield f"{path.name} should not exist. {reason}"
        return
    for reference in [None, *matrix.other_references]:
        for name, expected in published_files(build_report(matrix, reference)).items():
            if (matrix.path / name).exists():
                yield from disagreements(name, (matrix.path / name).read_bytes(), expected)
            else:
                yield f"{name} is missing. `{matrix_command('render', matrix.path)}` writes it."


def _smoke(matrix: Matrix, workdir: Path | None) -> Iterator[str]:
    """Checks that each run has all its files, and ran the model and the thinking level that were declared."""
    for row in matrix.rows.values():
        for name in _files_needed(row):
            if not (matrix.run_path(row.id) / name).is_file():
                yield f"run {row.id}: {name} is missing"
        sessions = matrix.sessions(row.id)
        if not sessions and workdir:
            sessions = formats.sessions_left_in(workdir, matrix.name, row.id)
        if len(sessions) != row.attempts:
            yield f"run {row.id}: {count(row.attempts, 'attempt')}, and {count(len(sessions), 'session')}"
        if not (sessions and row.is_result):
            continue
        arm = matrix.arms.get(row.arm)
        declared = arm.settings if arm else matrix.configuration(row.id)
        alias = arm.settings.alias if arm else None
        wrong = mismatch(
            read_session(sessions[-1]), declared.model or matrix.ledger.model, alias, declared.thinking
        )
        if wrong:
            yield f"run {row.id}: {wrong}"


def _files_needed(row: Row) -> list[str]:
    needed = [layout.CONFIGURATION]
    if row.has_run_record:
        needed += [layout.PROMPT, layout.RESPONSE]
    if row.is_result:
        needed.append(layout.PATCH)
    for validator in row.scored_by:
        if validator not in row.failures:
            needed.append(f"{layout.VALIDATION}/{validator}.json")
    return needed


def _ignored(matrix: Matrix) -> Iterator[str]:
    for name in left_out(matrix.path):
        if not name.startswith(f"{layout.PENDING}/"):
            yield f"git ignores {name}, so a clone would lack it"


def leaks(archive: Path, made_from_it: Iterable[Path] = ()) -> Iterator[str]:
    """Names each file, in an archive or in what was made from it, that holds a secret known here."""
    public = set()
    for path in archive.rglob(layout.CONFIGURATION):
        with suppress(Refusal):
            public |= set(read_record(path, Configuration).not_secret)
    private = frozenset(value for value in known_secrets().values if fingerprint(value) not in public)
    secrets = Secrets(private)
    for path in (*sorted(archive.rglob("*")), *made_from_it):
        if secrets.values and path.is_file() and secrets.found_in(_content(path)).values:
            yield f"{path} holds a secret known on this machine. Remove it, and replace that key."


def _content(path: Path) -> bytes:
    """A session's page holds the session encoded, and a patch holds binary files compressed."""
    data = path.read_bytes()
    if path.suffix == ".patch":
        return data + binary_content(data)
    return data + embedded_session(data) if path.suffix == ".html" else data


# Whether a published file states the figures that the measures give, in whatever words.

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

    def tables(self) -> set[str]:
        return {table for table, _ in self.rows()}


def disagreements(name: str, archived: bytes, expected: bytes) -> Iterator[str]:
    """Names each figure of an archived file that the expected file does not bear out.

    An earlier release worded its sentences otherwise, and lacked some tables, columns and keys. So each entry that
    both files have must be the same, and any other number must be one that the measures give somewhere.
    """
    read = _READERS[PurePath(name).suffix]
    given = read(expected.decode())
    try:
        found = read(archived.decode("utf-8-sig"))
    except (ValueError, RecursionError, csv.Error) as error:
        yield f"{name} cannot be read: {error}"
        return
    _excuse_later_refusals(found, given)
    found_rows, given_rows = found.rows(), given.rows()
    shared_tables = found.tables() & given.tables()
    if given_rows and not shared_tables:
        yield f"{name} has none of its tables"
    for table, row in sorted(found_rows ^ given_rows):
        if table in shared_tables:
            yield f"{name} {'lacks' if (table, row) in given_rows else 'has an extra'} {row} in {table}"

    other_texts = list(found.prose)
    for place, value in found.entries.items():
        if place not in given.entries:
            other_texts.append(value)
        elif value != given.entries[place]:
            yield f"{name} has {value} for {', '.join(place)}; the measures give {given.entries[place]}"
    known = set(_NUMBER.findall(" ".join([*given.prose, *given.entries.values()])))
    for text in other_texts:
        for number in _NUMBER.findall(text):
            if number not in known:
                yield f"{name} has {number}, which the measures do not give, in: {one_line(text, 300)}"
                break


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
            if tag == "figure":
                self._in_a_plot = False
            self._keep_as_prose()

    def _keep_as_prose(self) -> None:
        self.statement.prose.append(self._take_text())

    def _take_text(self) -> str:
        text, self._text = " ".join(self._text.split()), ""
        return text


def _entries(title: str, table: list[list[str]]) -> dict[Place, str]:
    columns, *rows = table or [[]]
    entries: dict[Place, str] = {}
    for row in rows:
        for column, text in zip(columns, row, strict=False):
            entries[title, row[0], column] = text
    return entries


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
        elif isinstance(value, dict):
            for key, each in value.items():
                walk((*place, key), each)
        elif isinstance(value, list):
            for index, each in enumerate(value):
                walk((*place, str(index)), each)
        else:
            statement.entries[place] = json.dumps(value, ensure_ascii=False)

    walk((), json.loads(text))
    return statement


_READERS = {".md": _read_markdown, ".html": _read_html, ".csv": _read_csv, ".json": _read_json}
