"""What a reader must know before quoting a matrix."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from trysquare.analysis.report import Notice, Report
from trysquare.analysis.setups import set_up_warnings
from trysquare.analysis.status import LATE_RUNS
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.render import figures
from trysquare.scenario.arm import FOLLOW_UPS, PROMPT, digest_of
from trysquare.scenario.hosts import shared_state_warning
from trysquare.text import Counting, count, first_few
from trysquare.usage import Usage, spend

_EARLY_ENDS = {
    "timeout": "Ended by the timeout",
    "length": "Cut at the model's length limit",
    "overflow": "Ended by a context overflow",
    "refusal": "Ended by the model's refusal",
    "malformed": "Ended by the model's malformed tool call",
    "limit": "Ended by the agent's own limit",
}


def varying_pieces(pieces: Sequence[str], prompts: Iterable[tuple[str | None, str]]) -> list[str]:
    """The pieces that would tell a judge the cell. `prompts` gives each arm's task and its prompt's digest."""
    if "prompt" not in pieces:
        return []
    first_seen: dict[str | None, str] = {}
    for task, digest in prompts:
        if first_seen.setdefault(task, digest) != digest:
            return ["prompt"]
    return []


def prompts_digest(parts: Mapping[str, str]) -> str:
    """One digest for the prompt and the follow-ups among an arm's parts, which a scorer is shown together."""
    return digest_of({name: part for name, part in parts.items() if name.startswith((PROMPT, FOLLOW_UPS))})


def prompt_varies(matrix: Matrix) -> bool:
    """Whether some task's prompt differs between cells, and so tells a run's cell."""
    prompts = [(arm.task, prompts_digest(arm.parts)) for arm in matrix.arms.values()]
    return bool(varying_pieces(["prompt"], prompts))


def notices(report: Report) -> list[Notice]:
    """Every notice of a complete matrix."""
    return [
        *matrix_notices(report.matrix),
        *_uncontrolled(report),
        *_not_interleaved(report),
        *_about_attempts(report.matrix.valid, is_capped=bool(figures.turn_caps(report.matrix))),
        *_about_sessions(report.matrix),
        *_about_scores(report.matrix.valid),
        *_about_comparisons(report),
        *_about_prices(report.matrix.valid),
    ]


def matrix_notices(matrix: Matrix) -> Iterator[Notice]:
    """The notices that hold whether or not the matrix is complete. None ties a run to a cell."""
    ledger = matrix.ledger
    if matrix.is_simulated:
        yield Notice(
            "simulated", "Simulated: the scripted provider answered here. It tells nothing of a real model."
        )
    yield from _about_carries(matrix)
    if ledger.earlier_timeouts:
        earlier = ", ".join(f"{seconds} s" for seconds in ledger.earlier_timeouts)
        yield Notice(
            "timeout", f"The timeout changed: runs were measured at {earlier}, then at {ledger.timeout} s."
        )
    by_source = {carry.source: carry.relaunches for carry in ledger.carried}
    relaunches = ledger.relaunches + sum(by_source.values())
    if relaunches:
        text = f"Results were overwritten {count(relaunches, 'time')}."
        if ledger.stop_rule or ledger.baseline:
            text += " Each new measurement is another chance for luck, which no level here allows for."
        yield Notice("relaunched", text)
    if ledger.stale:
        yield Notice(
            "stale", f"Kept, though the scenario no longer declares them: {', '.join(ledger.stale)}."
        )
    if matrix.without_context:
        arms = first_few(matrix.without_context)
        yield Notice("no-context", f"`context = true` finds no context file in {arms}, so none was loaded.")
    if matrix.design:
        for warning in set_up_warnings(matrix.arms.values(), matrix.design.reference):
            yield Notice("unseen", warning)
        for validator in matrix.design.validators:
            if "prompt" in validator.pieces and prompt_varies(matrix):
                text = f"The {validator.name} is only partially blind: the prompt varies between cells."
                yield Notice("blindness", text)
    if any(row.answered_late for row in matrix.rows.values()):
        yield Notice("blindness", f"The form is only partially blind: {LATE_RUNS}.")
    masked = [row for row in matrix.rows.values() if row.masked]
    if masked:
        yield _on_runs(masked, "masked", f"Secrets were masked in {count(len(masked), 'run')}.")
    shared_state = shared_state_warning(ledger.allow)
    if shared_state:
        yield Notice("shared-state", shared_state)
    if ledger.isolation == "none":
        yield Notice(
            "sandbox", "No sandbox: the agent could read the validators, the other runs and the source."
        )


def _about_carries(matrix: Matrix) -> Iterator[Notice]:
    for carry in matrix.ledger.carried:
        if carry.baseline:
            continue
        amount, runs = figures.copied_runs(matrix, carry)
        text = (
            f"Extended: {amount} {'was' if len(runs) == 1 else 'were'} copied from {carry.source}, whose results "
            "could be read before more were asked for. Their durations and retries were measured at another time."
        )
        yield Notice("carried", Counting(text, {amount: runs}, f"Copied from {carry.source}"))


def _uncontrolled(report: Report) -> Iterator[Notice]:
    if report.uncontrolled:
        yield Notice(
            "uncontrolled",
            f"The error rate is not controlled: this matrix declared its looks, and then {report.uncontrolled}. "
            "It is judged as a fixed design, so a verdict may be wrong more often than its level says.",
        )


def _not_interleaved(report: Report) -> Iterator[Notice]:
    """Names the cells that ran in other launches than the reference, for at least half of their runs.

    A run is parted if the reference's run of the same task and repetition is of another launch. Each resume
    parts the few that were under way, which in a small matrix may be half.
    """
    if report.baseline:  # Its dates stand beside the decision.
        text = (
            f"Not interleaved: {report.baseline.cell} is a baseline. A change in the model or its provider since it "
            "was measured would pass for an effect, and a gain made since it was pinned can be lost unseen."
        )
        yield Notice("interleaving", text)
        return
    launches: dict[str, dict[tuple[str | None, int], str]] = {cell: {} for cell in report.matrix.cells}
    for row in report.matrix.valid:
        launches[row.cell][row.task, row.repetition] = report.matrix.launches[row.id]
    reference = launches[report.reference]
    apart = []
    for cell, own in launches.items():
        shared = own.keys() & reference.keys()
        parted = sum(own[place] != reference[place] for place in shared)
        own_launches, of_reference = set(own.values()), set(reference.values())
        by_resumes = 0
        if own_launches & of_reference:
            by_resumes = (len(own_launches | of_reference) - 1) * (report.matrix.ledger.concurrency or 1)
        if parted > by_resumes and parted * 2 >= len(shared):
            apart.append(f"{cell} {_dates(own.values())}")
    if apart:
        yield Notice(
            "interleaving",
            f"Not interleaved: {report.reference} was measured {_dates(reference.values())}, and separately "
            f"{'; '.join(apart)}. A change in the model or its provider in between would pass for an effect.",
        )


def _dates(launches: Iterable[str]) -> str:
    days = {launch.partition("T")[0] for launch in launches if launch}
    if not days:
        return "on a date that was not recorded"
    return figures.days(min(days), max(days))


def _about_attempts(rows: Sequence[Row], is_capped: bool) -> Iterator[Notice]:
    """What happened to the agent while it worked."""
    retried, retries = [], 0
    waited: dict[str, float] = {}
    discarded: list[Row] = []  # A run is there once for each attempt that it discarded.
    discarded_usage = Usage()
    again = []
    for row in rows:
        if row.usage.retries:
            retried.append(row)
            retries += row.usage.retries
        waited[row.cell] = waited.get(row.cell, 0) + row.waited
        discarded += [row] * row.discarded_after_work
        discarded_usage += row.discarded_usage
        if row.attempts > 1 + row.discarded_after_work:
            again.append(row)

    if retried:
        yield _on_runs(
            retried,
            "retries",
            f"Provider retries: {retries} in {count(len(retried), 'run')} "
            f"({_by_cell(retried)}). A retry sends the whole context again. Unless the provider refused the first "
            "request for free, as at a rate limit, that inflates the costs, even where a gap is marked established.",
        )
    waits = []
    for cell, seconds in waited.items():
        if seconds >= 1:
            waits.append(f"{seconds:.0f} s in {cell}")
    if waits:
        lost = ", ".join(waits)
        yield Notice("waited", f"Time lost to the provider, and left out of durations and timeouts: {lost}.")
    early_ends = dict(_EARLY_ENDS)
    if is_capped:
        early_ends["limit"] = "Ended by max_turns or by a limit of the agent's own"
    for ended, what in early_ends.items():
        cut = [row for row in rows if row.ended == ended]
        if cut:
            yield _on_runs(cut, ended, f"{what}, and scored as they stood: {_by_cell(cut)}.")
    if discarded:
        concerned = list(dict.fromkeys(row.id for row in discarded))
        amount = count(len(concerned), "run")
        text = (
            f"Attempts discarded after real work, and tried again: {_by_cell(discarded)}. "
            f"They took {spend(discarded_usage)}, in {amount}. "
            "If a cell's set-up caused those failures, its figures show only the attempts that survived."
        )
        yield Notice("discarded", Counting(text, {amount: concerned}, "With a discarded attempt"))
    if again:
        yield _on_runs(
            again, "attempts", f"Runs that produced nothing at first and were tried again: {_by_cell(again)}."
        )


def _about_sessions(matrix: Matrix) -> Iterator[Notice]:
    rows = [row for row in matrix.valid if matrix.configurations[row.id].session_gap]
    if rows:
        yield _on_runs(
            rows,
            "session-gap",
            f"Runs whose session may lack calls, so that their absence is not judged: {_by_cell(rows)}. "
            f"In the first, {matrix.configurations[rows[0].id].session_gap}.",
        )


def _about_scores(rows: Sequence[Row]) -> Iterator[Notice]:
    """Why some runs' scores may be wrong."""
    partly_seen, passed_late, lacking = [], [], []
    packages: set[str] = set()
    for row in rows:
        if row.left_out:
            partly_seen.append(row)
        if row.passed_on_retry:
            passed_late.append(row)
        if row.missing_packages:
            lacking.append(row)
            packages.update(row.missing_packages)

    if partly_seen:
        yield _on_runs(
            partly_seen,
            "left-out",
            "Runs with changes that no validator saw, to ignored files that the setup made, among a server's "
            f"files or at paths past the limits: {_by_cell(partly_seen)}. Each row's left_out names them.",
        )
    if passed_late:
        yield _on_runs(
            passed_late,
            "later-try",
            f"Runs whose tests passed only on a later try: {_by_cell(passed_late)}. They count as passing. "
            "Either the tests are unsteady, or those fixes are.",
        )
    if lacking:
        names = first_few(sorted(packages))
        yield _on_runs(
            lacking,
            "packages",
            f"Runs that failed their tests, and add a package that could not be installed ({names}): "
            f"{_by_cell(lacking)}. They may be correct. If the sandbox is closed, add your package index to "
            "isolation.allow before you measure.",
        )


def _about_comparisons(report: Report) -> Iterator[Notice]:
    """Why some gaps say less than they seem to."""
    weak, tested = [], 0
    for gap in report.gaps:
        if gap.adjusted_p is not None and not gap.is_of_a_rule:
            tested += 1
            if gap.is_weak:
                weak.append(f"{gap.cell} on {gap.measure.name} (p={figures.p_value(gap.adjusted_p)})")
    if weak:
        error = "the error that its look allows" if report.stops else f"{report.confidence.alpha:g}"
        yield Notice(
            "adjusted",
            f"Established, but with an adjusted p over {error}: {'; '.join(weak)}. "
            f"Among {count(tested, 'gap')}, a star can come by chance.",
        )
    agents = sorted({arm.settings.agent for arm in report.matrix.arms.values()})
    if len(agents) > 1:
        yield Notice(
            "agents", f"Turns are not comparable between agents, and this table mixes {', '.join(agents)}."
        )
    mixed = _cells_with_mixed_models(report.matrix)
    if mixed:
        yield Notice("models", f"More than one model answered to the declared name in: {', '.join(mixed)}.")


def _cells_with_mixed_models(matrix: Matrix) -> list[str]:
    """The cells that declare one model of one agent and provider, where more than one answered for them."""
    models: dict[object, set[str]] = {}
    cells: dict[object, set[str]] = {}
    for row in matrix.valid:
        if row.model_id:
            arm = matrix.arms.get(row.arm)
            declared = (arm.settings.agent, arm.settings.provider, arm.settings.model) if arm else row.cell
            models.setdefault(declared, set()).add(row.model_id)
            cells.setdefault(declared, set()).add(row.cell)
    mixed: set[str] = set()
    for key, answered in models.items():
        if len(answered) > 1:
            mixed |= cells[key]
    return [cell for cell in matrix.cells if cell in mixed]


def _about_prices(rows: Sequence[Row]) -> Iterator[Notice]:
    unpriced, estimated, reported = [], [], []
    for row in rows:
        if not row.usage.cost:
            unpriced.append(row)
        if row.usage.estimated:
            estimated.append(row)
        elif row.usage.cost:
            reported.append(row)
    if 0 < len(unpriced) < len(rows):
        yield _on_runs(
            unpriced, "price", f"The price leaves out the runs that reported none: {_by_cell(unpriced)}."
        )
    if estimated and reported:
        yield _on_runs(
            estimated,
            "estimated",
            f"Some prices are the agent's own, and these are estimated from tokens: {_by_cell(estimated)}. "
            "The two may rest on different rates.",
        )


def _on_runs(rows: Sequence[Row], kind: str, text: str) -> Notice:
    """A notice that counts these runs, by cell or all together."""
    runs = {count(len(rows), "run"): [row.id for row in rows]}
    for cell in dict.fromkeys(row.cell for row in rows):
        own = [row for row in rows if row.cell == cell]
        runs[_by_cell(own)] = [row.id for row in own]
    return Notice(kind, Counting(text, runs))


def _by_cell(rows: Iterable[Row]) -> str:
    """Reads `3 in base, 1 in rule`."""
    runs = Counter(row.cell for row in rows)
    return ", ".join(f"{number} in {cell}" for cell, number in runs.items())
