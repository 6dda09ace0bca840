"""The three steps of the pull-request workflow that `init` writes.

Only `measure` has the provider's key, and only the other two have GitHub's token. They talk through files.
A baseline is measured by a job on the default branch alone, and reaches pull requests as that job's artifact.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from trysquare import events
from trysquare.agents.registry import known_secrets
from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal, suggest
from trysquare.events import caution, note
from trysquare.experiment import preview
from trysquare.experiment.conclude import gate
from trysquare.experiment.launch import launch
from trysquare.experiment.planning.baseline import Baseline
from trysquare.experiment.planning.plan import Plan, baseline_in, make_plan
from trysquare.experiment.request import UNATTENDED_PASSES, LaunchRequest, Mode
from trysquare.experiment.rescore import Scripts, rescore
from trysquare.project.github import Job, PullRequest
from trysquare.render.gate import as_markdown, show
from trysquare.render.synthesis import escape_for_github
from trysquare.scenario.load import Scenario, load_scenario
from trysquare.scoring.answer import is_outdated
from trysquare.text import count, printable, slug
from trysquare.workspace.git import operator_git
from trysquare.workspace.repository import Repository

_LONGEST_PART = 20_000
"""In characters. A comment has three parts, and GitHub refuses one of more than 65,536."""
_RENEWED_BY = "renewed-by"
"""A file beside a baseline, which names the workflow run that was asked to renew it."""
_MEASURING = "### ⏳ Measuring"
_CUT_SHORT = "### ⛔ The measurement did not finish\n\nIts runs are kept. Run the job again to go on."


@dataclass(frozen=True)
class Workflow:
    """A job, with the settings at the top of its workflow."""

    job: Job
    experiments: str
    scenario: str
    cell: str
    label: str
    allow: tuple[str, ...]
    reuse_reference: bool

    def preview(self) -> None:
        """Checks the base's experiment out, fetches earlier runs, and posts the preview. It spends nothing."""
        with self._telling_refusals():
            pull_request = self.job.pull_request
            tip = self._check_out()
            scenario = self._load()
            self._refuse_what_cannot_be_decided(scenario)
            if pull_request and not self._may_spend:
                self._write("outcome", self._awaits_the_label())
                self._write_the_preview(scenario)
                return
            if scenario.protocol.reference_repetitions:
                self._fetch_baselines(scenario, tip)
            if not pull_request:
                return
            self._fetch_own_runs(pull_request)
            try:
                self._write_the_preview(scenario)
            except Refusal as refusal:
                self._write("preview", f"The preview failed.\n\n{_as_code(str(refusal))}")
            self._post(_MEASURING)

    def measure(self) -> int:
        """Pays for the runs that are missing, and gives the gate's exit status."""
        if not self._may_spend:
            note("This is a draft with no label, so nothing is measured.")
            return 0
        self._write("outcome", _CUT_SHORT)
        with self._telling_refusals():
            scenario = self._load()
            # A mistake is refused now, before it makes every earlier run seem unfit.
            self._plan(scenario, self.job.temp / "gate-empty", Mode.RESUME)
            if not self.job.pull_request:
                self._measure_the_baseline(scenario)
                return 0
            if scenario.protocol.reference_repetitions:
                request = self._reuse_the_baseline(scenario)
            else:
                request = self._reuse_what_fits(scenario)
            self._write("launched", "yes")
            self._judge_again(scenario, request.mode)
            launch(scenario, request)
            path = layout.matrix_path(self.runs, scenario)
            decided = gate(
                path,
                scenario,
                [self.cell],
                allow_undecided="undecided" in self.allow,
                allow_simulated="simulated" in self.allow,
            )
        shown_as = path.relative_to(self.artifact)
        markdown = known_secrets().mask_message(as_markdown(decided, shown_as, in_a_workflow=True))
        if any(objection.kind == "baseline" for objection in decided.objections):
            branch = escape_for_github(self.job.default_branch)
            markdown += f"\n\nFor a new baseline, start this workflow on {branch} with **renew** ticked."
        self._write("outcome", markdown)
        (self.artifact / "gate.md").write_text(f"{markdown}\n", "utf-8")
        show(decided, shown_as, "text")
        return decided.status

    def report(self) -> None:
        """Writes the job's summary and the comment, and starts the baseline's job if one is needed."""
        outcome = self._read("outcome") or _CUT_SHORT
        if self._read("needs-baseline"):
            outcome += f"\n\n{self._ask_for_a_baseline()}"
        with self.job.summary.open("a", encoding="utf-8") as summary:
            summary.write(f"{self._page(outcome)}\n")
        self._post(outcome)

    @property
    def artifact(self) -> Path:
        """The folder that the workflow uploads."""
        return self.job.temp / "gate"

    @property
    def runs(self) -> Path:
        """The folder that the workflow restores from the cache, and saves there."""
        return self.artifact / "runs"

    @property
    def has_a_comparison(self) -> bool:
        """False while `runs` holds only what an earlier push left."""
        return bool(self._read("launched") and layout.matrices_in(self.runs))

    # The experiment

    @property
    def _may_spend(self) -> bool:
        pull_request = self.job.pull_request
        if not (pull_request and pull_request.is_draft):
            return True
        return self.label.casefold() in map(str.casefold, pull_request.labels)

    def _check_out(self) -> str:
        """Checks out the pull request as merged, with the base's experiments. Gives the default branch's tip."""
        job, clone = self.job, Repository(self.job.workspace)
        tip = clone.text("rev-parse", "--verify", f"refs/remotes/origin/{job.default_branch}")
        operator_git(job.workspace, "switch", "-q", "--detach", job.commit)
        if not job.pull_request:
            return tip
        # The base is taken as it was merged, so the two cells differ by the pull request alone.
        operator_git(job.workspace, "update-ref", f"refs/remotes/origin/{job.pull_request.base}", "HEAD^1")
        if not clone.tree("HEAD^1", f"{self.experiments}/{self.scenario}"):
            raise Refusal(f"The base branch has no {self.experiments}/{self.scenario}. Merge it first.")
        if clone.tree("HEAD^1", self.experiments) != clone.tree("HEAD", self.experiments):
            restore = ("restore", "--source", "HEAD^1", "--staged", "--worktree", "--", self.experiments)
            operator_git(job.workspace, "--literal-pathspecs", *restore)
            notice = "This pull request edits the experiments. The base's scenario and budget were used."
            self._write("notice", notice)
        return tip

    def _load(self) -> Scenario:
        return load_scenario(self.job.workspace / self.experiments / self.scenario)

    def _refuse_what_cannot_be_decided(self, scenario: Scenario) -> None:
        job = self.job
        if not scenario.verdict.has_a_gate:
            raise Refusal(f"{self.scenario} has nothing to decide. Set `margin` or `at_least` in [verdict].")
        if self.cell not in scenario.cells:
            raise Refusal(f'CELL: "{self.cell}" is not a cell. {suggest(self.cell, scenario.cells)}')
        if job.pull_request:
            return
        if not scenario.protocol.reference_repetitions:
            raise Refusal(f"{self.scenario} has no baseline to measure. Set protocol.reference_repetitions.")
        if job.ref != f"refs/heads/{job.default_branch}":
            raise Refusal(
                f"No pull request would trust a baseline from {job.ref}. "
                f"Start the workflow on {job.default_branch}."
            )

    # Earlier runs

    @property
    def _fetched(self) -> Path:
        return self.job.temp / "gate-fetched"

    def _fetch_baselines(self, scenario: Scenario, tip: str) -> None:
        """Goes back from the newest, since an older one stands again once a change of model is undone."""
        if self.job.asks_to_renew:
            return
        for artifact in self.job.artifacts_of_the_default_branch(tip, "agent-gate-baseline"):
            folder = self._fetched / f"baseline-{artifact.id}"
            self.job.download(artifact, folder)
            if _can_be_used(_baseline(scenario, folder / "runs")):
                return
            if (datetime.now(UTC) - artifact.created).days > scenario.protocol.baseline_days:
                return

    def _fetch_own_runs(self, pull_request: PullRequest) -> None:
        """The cache drops runs after a week, and a new label on an idle pull request must not pay for them again."""
        if layout.matrices_in(self.runs):
            return
        try:
            for artifact in self.job.artifacts_of(pull_request, f"agent-gate-{pull_request.number}"):
                folder = self._fetched / f"own-{artifact.id}"
                self.job.download(artifact, folder)
                if layout.matrices_in(folder / "runs"):
                    self._become_the_runs(folder / "runs")
                    return
        except Refusal as refusal:
            caution(f"No runs of an earlier push were looked for. {refusal}")

    def _trusted_folders(self, scenario: Scenario) -> list[Path]:
        """The folders of runs that no pull request can write: the default branch's artifacts, and the base's."""
        return [*sorted(self._fetched.glob("baseline-*/runs"), reverse=True), scenario.path.parent]

    def _reuse_what_fits(self, scenario: Scenario) -> LaunchRequest:
        """Puts the runs that save the most in `runs`, and says how to launch on them."""
        own, committed = self.runs, scenario.path.parent
        choices = [(own, Mode.RESUME)]
        if self.reuse_reference:
            choices += [(committed, Mode.RESUME), (own, Mode.OVERWRITE), (committed, Mode.OVERWRITE)]
        for folder, mode in choices:
            with suppress(Refusal):  # A plan refuses results that are no longer those of the scenario.
                plan = self._plan(scenario, folder, mode)
                # A cell that starts afresh is not worth the loss of its looks, to save runs of the reference.
                has_begun = any(row.cell == self.cell for row in plan.past.standing)
                if plan.past.matrix and (has_begun or not plan.uncontrolled):
                    self._start_from(scenario, folder)
                    return self._request(scenario, mode)
        note("No earlier runs can be reused, so both cells are measured.")
        self._start_from(scenario, None)
        return self._request(scenario, Mode.RESUME)

    def _reuse_the_baseline(self, scenario: Scenario) -> LaunchRequest:
        """Does the same where there is a baseline, for which a pull request's job never pays."""
        trusted = self._trusted_folders(scenario)
        folder, baseline = _best_baseline(scenario, trusted)
        # A comparison outlives the baseline that it started on, until another takes that one's place.
        if _rests_on(scenario, self.runs, [folder] if _is_ready(baseline) else trusted):
            # An overwrite is counted in the report, where a fresh copy would hide that there was an earlier try.
            for mode in (Mode.RESUME, Mode.OVERWRITE) if _is_ready(baseline) else (Mode.RESUME,):
                with suppress(Refusal):
                    used = self._plan(scenario, self.runs, mode).baseline
                    if used and _is_ready(used):
                        return self._request(scenario, mode)
        if not _is_ready(baseline):
            self._write("needs-baseline", "yes")
            raise Refusal(_why_not_ready(baseline))
        self._start_from(scenario, folder)
        try:
            self._plan(scenario, self.runs, Mode.RESUME)
        except Refusal:  # A committed baseline may come with the cell of another branch.
            return self._request(scenario, Mode.OVERWRITE)
        return self._request(scenario, Mode.RESUME)

    def _judge_again(self, scenario: Scenario, mode: Mode) -> None:
        """Pays a judge that failed on the runs that stay, or has changed since. Nobody can type that command here."""
        if not scenario.judges:
            return
        plan = self._plan(scenario, self.runs, mode)
        outdated = []
        for run, row in plan.past.recorded.items():
            if any(is_outdated(row, judge, plan.tasks) for judge in scenario.judges):
                outdated.append(run)
        if outdated:
            try:
                rescore(scenario, plan.path, outdated, scripts=Scripts.OUTDATED, judges=True)
            except Refusal as refusal:
                # It may be about runs that the launch replaces. Any other is met again.
                caution(str(refusal))

    def _request(self, scenario: Scenario, mode: Mode) -> LaunchRequest:
        overwrite = (self.cell,) if mode is Mode.OVERWRITE else ()
        only = () if self.job.pull_request else (scenario.reference,)
        return LaunchRequest(self.runs, mode, overwrite, only, passes=UNATTENDED_PASSES)

    def _plan(self, scenario: Scenario, folder: Path, mode: Mode) -> Plan:
        return make_plan(scenario, replace(self._request(scenario, mode), output=folder), may_fetch=False)

    def _start_from(self, scenario: Scenario, folder: Path | None) -> None:
        """Leaves in `runs` only a copy of this folder's matrices, under names that an artifact may have."""
        chosen = self.job.temp / "gate-chosen"
        chosen.mkdir()
        matrices = layout.matrices_of(folder, scenario) if folder else {}
        for size, path in matrices.items():
            shutil.copytree(path, layout.matrix_path(chosen, scenario, size), symlinks=True)
        self._become_the_runs(chosen)

    def _become_the_runs(self, folder: Path) -> None:
        self.runs.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self.runs)
        folder.rename(self.runs)

    # The baseline

    def _measure_the_baseline(self, scenario: Scenario) -> None:
        """Pays only for what no earlier job has, unless it is asked to renew."""
        renewed_by = self.runs / _RENEWED_BY
        if not self.job.asks_to_renew:
            folder, found = _best_baseline(scenario, [self.runs, *self._trusted_folders(scenario)])
            if _is_ready(found):
                self._write("outcome", _stands(found, "It was there already, so nothing was spent."))
                return
            note(_why_not_ready(found))
            if not _can_be_used(found):
                self._start_from(scenario, None)
            elif folder != self.runs:
                self._start_from(scenario, folder)
        # A second attempt at the same request goes on with what the first paid for.
        elif not (renewed_by.exists() and renewed_by.read_text() == self.job.run):
            self._start_from(scenario, None)
            renewed_by.write_text(self.job.run)

        kept = _baseline(scenario, self.runs)
        if kept.matrix and (kept.changed_judges or kept.unscored):
            rescore(scenario, kept.matrix, None, scripts=Scripts.OUTDATED, judges=True)
        launch(scenario, self._request(scenario, Mode.RESUME))
        measured = _baseline(scenario, self.runs)
        if not _is_ready(measured):
            raise Refusal(_why_not_ready(measured))
        self._write("outcome", _stands(measured, "Run again the jobs of pull requests that waited for it."))

    def _ask_for_a_baseline(self) -> str:
        where = f"on {escape_for_github(self.job.default_branch)}"
        try:
            self.job.start_on_the_default_branch()
        except Refusal as refusal:
            caution(str(refusal))
            return f"Start this workflow {where} to measure the baseline, then run this job again."
        return f"This workflow is now measuring the baseline {where}. Once that has ended, push or run this job again."

    # What people read

    def _write_the_preview(self, scenario: Scenario) -> None:
        lines = []

        def keep(event: events.Event) -> None:
            if isinstance(event, events.Note):
                lines.append(event.text)
            elif isinstance(event, events.Caution):
                lines.append(f"! {event.text}")

        with events.listening(keep):
            preview.preview(scenario, task=None, whole=False)
        code = _as_code("\n".join(lines))
        self._write("preview", f"#### What the model is sent\n\n{code}")

    def _awaits_the_label(self) -> str:
        label = escape_for_github(self.label)
        return (
            f'### 📝 Not measured: this is a draft\n\nMark it ready for review, or add the label "{label}".'
        )

    def _page(self, outcome: str) -> str:
        parts = [outcome, self._read("notice"), self._read("preview")]
        return "\n\n".join(_clipped(part) for part in parts if part)

    def _post(self, outcome: str) -> None:
        """A comment that cannot be posted changes no decision, and the job's summary says the same."""
        pull_request = self.job.pull_request
        if not pull_request:
            return
        marker = f"<!-- trysquare: {slug(f'{self.experiments}/{self.scenario}')} -->"
        footer = f"For {pull_request.commit}. [The job]({self.job.url}) has the log and the runs."
        try:
            self.job.comment(pull_request, marker, f"{self._page(outcome)}\n\n{footer}")
        except Refusal as refusal:
            caution(f"No comment was posted. {refusal}")

    @contextmanager
    def _telling_refusals(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self._write("outcome", f"### ⛔ No decision\n\n{_as_code(str(refusal))}")
            raise

    def _write(self, name: str, text: str) -> None:
        """Leaves a note for a later step."""
        (self.job.temp / f"gate-{name}.md").write_text(text, "utf-8")

    def _read(self, name: str) -> str:
        path = self.job.temp / f"gate-{name}.md"
        return path.read_text("utf-8") if path.exists() else ""


def _baseline(scenario: Scenario, folder: Path) -> Baseline:
    found = baseline_in(scenario, folder)
    assert found, "only a scenario with reference_repetitions asks for its baseline"
    return found


def _is_ready(baseline: Baseline) -> bool:
    return baseline.state == "standing" and not (baseline.changed_judges or baseline.unscored)


def _can_be_used(baseline: Baseline) -> bool:
    return baseline.state in ("standing", "partial")


def _best_baseline(scenario: Scenario, folders: list[Path]) -> tuple[Path, Baseline]:
    """Prefers one that is not void, then the newest, then the most nearly whole copy of it."""

    def rank(found: tuple[Path, Baseline]) -> tuple[bool, float, int, bool]:
        baseline = found[1]
        started = baseline.measured.timestamp() if baseline.measured else 0
        return _can_be_used(baseline), started, -baseline.runs_to_pay, _is_ready(baseline)

    return max(((folder, _baseline(scenario, folder)) for folder in folders), key=rank)


def _rests_on(scenario: Scenario, own: Path, trusted: list[Path]) -> bool:
    """True if a pull request's earlier runs were compared with one of the trusted baselines."""
    used = _baseline_runs(scenario, own)
    return bool(used) and any(used <= _baseline_runs(scenario, folder) for folder in trusted)


def _baseline_runs(scenario: Scenario, folder: Path) -> set[tuple[str, str | None]]:
    """Names each run by its id and its launch. Its scores are left out, since a free re-scoring may change them."""
    runs = set()
    for path in layout.matrices_of(folder, scenario).values():
        for row in Matrix.open(path).baseline_rows:
            runs.add((row.id, row.launched))
    return runs


def _why_not_ready(baseline: Baseline) -> str:
    if baseline.state == "void":
        return f"The baseline is void: {'; '.join(baseline.reasons)}."
    if baseline.state == "partial":
        return f"The baseline lacks {baseline.runs_to_pay} of its {count(baseline.runs, 'run')}."
    if baseline.changed_judges:
        return f"The baseline was not scored by the {' and '.join(baseline.changed_judges)} as it is now."
    if baseline.unscored:
        return f"The baseline has {count(baseline.unscored, 'run')} with no score."
    return f"There is no baseline yet. It takes {count(baseline.runs, 'run')}."


def _stands(baseline: Baseline, remark: str) -> str:
    assert baseline.measured and baseline.expires
    return (
        f"### ✅ The baseline stands\n\nIts {count(baseline.runs, 'run')} started on {baseline.measured.date()}, "
        f"and a comparison may start until {baseline.expires.date()}. {remark}"
    )


def _as_code(text: str) -> str:
    """Indents text as a block of code, which nothing in it can end. GitHub masks no key in a comment."""
    lines = printable(known_secrets().mask_message(text)).split("\n")
    return "\n".join(f"    {line}" for line in lines)


def _clipped(markdown: str) -> str:
    """Cuts between lines, since a cut inside one could undo its escapes."""
    if len(markdown) <= _LONGEST_PART:
        return markdown
    kept = markdown[:_LONGEST_PART].rpartition("\n")[0]
    return f"{kept}\n\nThe job's log has the rest."
