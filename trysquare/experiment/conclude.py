"""What follows from a matrix's measures: its synthesis, its form and its gate. None of it costs a token."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trysquare.agents.pages import export_sessions
from trysquare.agents.registry import known_secrets
from trysquare.analysis.build import Withheld, build_report
from trysquare.analysis.gate import Gate, decide
from trysquare.analysis.status import LATE_RUNS, runs_given_away, withheld
from trysquare.analysis.stops import stored_stops, with_its_stops
from trysquare.archive import inputs, layout
from trysquare.archive.commands import Origin, matrix_command
from trysquare.archive.files import locked
from trysquare.archive.matrix import Matrix
from trysquare.archive.sizes import read_sizes_with_a_form
from trysquare.archive.store import Store
from trysquare.errors import Refusal, suggest
from trysquare.events import caution, note
from trysquare.experiment.resolve import resolve_archived
from trysquare.experiment.staleness import check_scenario, find_scenario
from trysquare.render import answer
from trysquare.render.headline import reasons
from trysquare.render.synthesis import last_screen, published_files, synthesis_name
from trysquare.scenario.load import ResolvedScenario, Scenario
from trysquare.scoring.form import (
    UnreadableForm,
    carry_answers,
    ingest,
    metrics_of,
    rubric_problem,
    write_form,
)
from trysquare.text import count, slug
from trysquare.workspace.sources import asking_remotes_once


def render(scenario: Scenario, path: Path, reference: str | None = None, pages: bool = False) -> None:
    with locked(path):
        scenario = resolve_archived(scenario, path)
        matrix = Matrix.open(path)
        store = Store(matrix)
        if reference is not None and reference not in matrix.cells:
            raise Refusal(f'--reference: "{reference}" is not a cell. {suggest(reference, matrix.cells)}')
        store.flush()
        record_stops(store)
        if pages:
            _write_session_pages(store)
        if pages and not store.matrix.complete:
            note(withheld(store.matrix) or "")
            return
        conclude(store, scenario, reference)
        if store.matrix.awaiting_form and not pages:
            raise Refusal("Nothing was rendered.")


def fill_form(scenario: Scenario, path: Path, answers: Path | None) -> None:
    if not scenario.forms:
        raise Refusal(f'{scenario.path} declares no validator with mode = "form". Add one.')
    with locked(path):
        scenario = resolve_archived(scenario, path)
        store = Store(Matrix.open(path))
        left: list[str] = []
        carried = _take_earlier_answers(store, scenario)
        if answers:
            filled, left = ingest(store, scenario, answers)
            note(f"Ingested {count(filled, 'answer')}.")
        inputs.keep_validators(store, scenario, known_secrets(), scenario.forms)
        if inputs.as_designed(store, scenario, known_secrets()).awaiting_form:
            _await_answers(store, scenario)
        if answers:
            _hand_answers_on(store.matrix, scenario)
        _offer_form(store, scenario, needed=not answers)
        if store.matrix.complete and (answers or carried):
            conclude(store, scenario)
        if left:
            raise Refusal("\n".join(["These answers were not taken:", *left]))


def record_stops(store: Store) -> None:
    """Brings the ledger's stops up to date with the scores. It follows any change of a matrix's rows."""
    matrix = store.matrix
    if matrix.ledger.stop_rule:
        store.keep_stops(stored_stops(matrix.ledger, matrix.rows))


def conclude(
    store: Store, scenario: ResolvedScenario, reference: str | None = None, quiet: bool = False
) -> None:
    """Publishes the synthesis, or refuses. Answers still to come on a form are no failure."""
    store.matrix.refuse_flaws()
    carried = _take_earlier_answers(store, scenario)
    matrix = inputs.as_designed(store, scenario, known_secrets())
    if matrix.complete and matrix.awaiting_form:
        _await_answers(store, scenario)
        note(withheld(matrix) or "")
        _offer_form(store, scenario)
        return
    if carried and (store.path / layout.FORM).exists():  # Otherwise it would go on showing their blanks.
        _offer_form(store, scenario)

    references: list[str | None] = [None]  # The scenario's own comes first.
    for cell in matrix.cells:
        if f"synthesis_ref-{slug(cell)}.md" in store.was_published:
            references.append(cell)
    if reference not in references:
        references.append(reference)
    try:
        reports = {cell: build_report(matrix, cell) for cell in references}
    except Refusal:
        # A change of rows has withdrawn its synthesis. One that is still there stays, with its own settings.
        if not (matrix.complete and (matrix.path / "synthesis.md").exists()):
            inputs.keep_design(store, scenario, known_secrets())
            store.unpublish()
        raise
    files = {}
    for report in reports.values():
        files.update(published_files(report))
    inputs.keep_design(store, scenario, known_secrets())
    shown = reports[None]
    if reference not in (None, shown.reference):
        shown = reports[reference]
    path = matrix.path / synthesis_name(shown)
    before = path.read_bytes() if path.exists() else None
    store.publish(files)
    for name in inputs.changed_judges(matrix, scenario):
        rejudge = matrix_command("replay", matrix.path, "--rejudge", scenario=scenario)
        caution(f"The {name} has changed since it scored. `{rejudge}` pays for the new one.")
    if not (quiet and before == path.read_bytes()):
        if shown.design.has_a_gate:
            # The archived files rest on the archive alone. The terminal says what the gate would.
            with asking_remotes_once(unattended=True):
                shown = replace(shown, scenario_check=check_scenario(matrix, Origin.of(scenario)))
        note(last_screen(shown, path))


def _await_answers(store: Store, scenario: ResolvedScenario) -> None:
    """Records that a person has runs to score, which is what keeps the site from showing their cells."""
    had_a_verdict = (store.path / "synthesis.md").exists()
    inputs.keep_design(store, scenario, known_secrets())
    store.unpublish()
    if had_a_verdict:
        caution(
            "A site that was built before now shows each run's cell. Replace it before you hand out the form."
        )


def _take_earlier_answers(store: Store, scenario: Scenario) -> int:
    carried = carry_answers(store, scenario)
    if carried:
        note(f"{store.path.name}: {count(carried, 'answer')} carried from another size of the experiment.")
    return carried


def _hand_answers_on(matrix: Matrix, scenario: Scenario) -> None:
    """Gives the answers to the other sizes that ask about the same runs, so that nobody is asked twice."""
    for other in read_sizes_with_a_form(matrix):
        if not other.awaiting_form:
            continue
        try:
            with locked(other.path):
                store = Store(Matrix.open(other.path))
                its_scenario = resolve_archived(scenario, other.path)
                if _take_earlier_answers(store, its_scenario):
                    _offer_form(store, its_scenario)
                    if store.matrix.complete and not store.matrix.awaiting_form:
                        conclude(store, its_scenario)
        except Refusal as refusal:
            caution(f"{other.name} asks about the same runs, and could not be brought up to date: {refusal}")


def _offer_form(store: Store, scenario: Scenario, needed: bool = False) -> None:
    """Unless a form is what was asked for, one that a person is still editing stops no other work."""
    problem = rubric_problem(store.matrix, scenario)
    if problem:
        raise Refusal(problem)
    try:
        warnings = write_form(store, scenario)
    except UnreadableForm as refusal:
        if needed:
            raise
        warnings = [str(refusal)]
    if runs_given_away(store.rows.values(), metrics_of(scenario)):
        warnings.append(f"The form is only partially blind: {LATE_RUNS}.")
    for warning in warnings:
        caution(warning)
    note(f"form: {store.path / layout.FORM}")


def _write_session_pages(store: Store) -> None:
    matrix = store.matrix
    sessions: list[Path] = []
    for run in matrix.rows:
        sessions += matrix.sessions(run)
    versions = {agent: own[-1] for agent, own in matrix.versions.items()}
    written = 0
    for session, page in export_sessions(sessions, versions):
        store.write({session.with_suffix(".html").relative_to(matrix.path).as_posix(): page})
        written += 1
    note(f"{count(written, 'session page')} written, of {count(len(sessions), 'session')}.")


def gate(
    path: Path,
    scenario: Scenario | Origin,
    cells: Sequence[str] = (),
    *,
    allow_undecided: bool = False,
    allow_simulated: bool = False,
) -> Gate:
    """Decides on these cells, or on every declared one. It measures nothing, and writes nothing in the project."""
    matrix = Matrix.open(path)
    so_far = with_its_stops(matrix)
    if not so_far.complete:
        raise Withheld(answer.as_text(answer.of_unfinished(so_far)))
    report = build_report(matrix)
    check = check_scenario(matrix, scenario)
    if not report.design.has_a_gate:
        if check and check.objections:  # The scenario may have a margin or a mark that was never applied.
            details = [each.detail for each in check.objections if each.detail]
            raise Refusal("\n".join([reasons(check.objections), *details]))
        render = matrix_command("render", path, scenario=find_scenario(matrix, scenario))
        raise Refusal(
            f"{path} has no margin and no pass mark, so there is nothing to decide. In the scenario's [verdict], "
            f'set better = "higher" and margin = 0.1, say, or at_least = 0.8, then run `{render}`.'
        )
    checked = replace(report, scenario_check=check)
    return decide(checked, cells, allow_undecided=allow_undecided, allow_simulated=allow_simulated)
