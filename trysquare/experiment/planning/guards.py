"""The refusals that keep one matrix from mixing two experiments, or from paying for runs that tell nothing."""

import json
from collections.abc import Collection, Container, Iterable, Mapping

from trysquare.agents.protocol import Resumable
from trysquare.agents.registry import AGENTS
from trysquare.archive.commands import matrix_command, overwrite_flags, timeout_flag
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Ledger, Row
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.experiment.request import LaunchRequest
from trysquare.experiment.schedule import Budget
from trysquare.scenario.arm import AGENT_FILES, PROMPT, SCRIPTED, Arm
from trysquare.scenario.checks import ON_CALLS
from trysquare.scenario.load import ResolvedScenario, Scenario
from trysquare.scenario.schema import AgentTable, ProtocolTable
from trysquare.text import first_few
from trysquare.usage import Usage

PLACEHOLDER = "Replace this line with a task of the kind that you give the agent."
"""What `init --from-rules` writes where it has no prompt."""


def changed_arms(matrix: Matrix, rows: Iterable[Row], arms: Mapping[str, Arm]) -> dict[str, list[str]]:
    """The arms of these rows that the scenario no longer describes, by what changed."""
    changed: dict[str, list[str]] = {}
    for key in dict.fromkeys(row.arm for row in rows if row.arm in arms):
        change = "; ".join(matrix.measured_arms[key].changes_in(arms[key]))
        if change:
            changed.setdefault(change, []).append(key)
    return changed


def refuse_changed_arms(
    scenario: Scenario,
    request: LaunchRequest,
    arms: Mapping[str, Arm],
    matrix: Matrix,
    results: Collection[Row],
) -> None:
    """An arm that has produced nothing may change. One with a result is frozen."""
    lines = [f"{matrix.name} holds results that the scenario no longer describes."]
    changed = []
    for change, keys in changed_arms(matrix, results, arms).items():
        names = ", ".join(f'"{key}"' for key in keys)
        lines.append(f"  {names}: {change}")
        changed += keys
    if not changed:
        return
    measured = arms.keys() & {row.arm for row in results}
    if len(changed) == len(measured) and not request.overwrite:
        flags = ["--overwrite"]
    else:
        flags = [*timeout_flag(matrix.ledger), *overwrite_flags([*request.overwrite, *changed])]
    command = matrix_command("run", matrix.path, *flags, scenario=scenario)
    lines += ["Undo the change, or measure again, which replaces those results:", f"  {command}"]
    raise Refusal("\n".join(lines))


def refuse_other_conditions(
    scenario: Scenario, request: LaunchRequest, ledger: Ledger, matrix: Matrix
) -> None:
    """Refuses a launch, whose ledger is given, with another timeout, sandbox or agent version than a matrix's."""
    if not request.timeout:
        _refuse_another_timeout(ledger, matrix)
    _refuse_another_isolation(ledger, matrix)
    _refuse_another_network(ledger, matrix)
    _refuse_another_version(scenario.agent, ledger, matrix)


def _refuse_another_timeout(ledger: Ledger, matrix: Matrix) -> None:
    before, now = matrix.ledger.timeout, ledger.timeout
    if before not in (None, now):
        raise Refusal(
            f"{matrix.name} was measured with a timeout of {before} s, and it is now {now} s. "
            f"A timeout shapes results. Keep it with --timeout {before}, or change it with "
            f"--timeout {now}, which the synthesis will state."
        )


def _refuse_another_isolation(ledger: Ledger, matrix: Matrix) -> None:
    before, now = matrix.ledger.isolation or "none", ledger.isolation
    if before != now:
        raise Refusal(
            f'{matrix.name} was measured with the isolation backend "{before}", and the config '
            f'asks for "{now}". Restore isolation.backend, or measure again with --overwrite.'
        )
    if matrix.ledger.private_home != ledger.private_home:
        home = "private" if matrix.ledger.private_home else "shared"
        raise Refusal(
            f"{matrix.name} was measured with a {home} home, and the config asks for the other. "
            "Restore isolation.home, or measure again with --overwrite."
        )
    if matrix.ledger.toolchain != ledger.toolchain:
        measured = "with" if matrix.ledger.toolchain else "without"
        raise Refusal(
            f'{matrix.name} was measured {measured} toolchain = "path", and the config asks for the other. '
            "Restore isolation.toolchain, or measure again with --overwrite."
        )


def _refuse_another_network(ledger: Ledger, matrix: Matrix) -> None:
    before, now = matrix.ledger, ledger
    if before.network != now.network:
        raise Refusal(
            f'{matrix.name} was measured with network = "{before.network or "open"}", and the config asks for '
            f'"{now.network or "open"}". Restore isolation.network, or measure again with --overwrite.'
        )
    if before.allow != now.allow:
        raise Refusal(
            f"{matrix.name} was measured with allow = {json.dumps(before.allow)}, and the config has "
            f"{json.dumps(now.allow)}. Restore isolation.allow, or measure again with --overwrite."
        )


def _refuse_another_version(agent: AgentTable, ledger: Ledger, matrix: Matrix) -> None:
    wanted = dict(ledger.agents)
    if agent.version:
        wanted[agent.name] = agent.version
    for name, version in matrix.ledger.agents.items():
        if name in ledger.agents and wanted[name] != version:
            raise Refusal(
                f"{matrix.name} was measured with {name} {version}, not {wanted[name]}. A cell never mixes "
                "two versions: restore agent.version, or measure again with --overwrite. To compare the two, "
                "add a cell with its own `version`."
            )


def refuse_late_looks(protocol: ProtocolTable, matrix: Matrix) -> None:
    """Refuses `stop_early` where results that stand were measured without it: they could have chosen the rule."""
    if protocol.stop_early and matrix.ledger.stop_rule is None:
        raise Refusal(
            f"protocol.stop_early: {matrix.name} has results that were measured without it, and looks must be "
            "declared before the first run. Remove the key, or measure every run afresh: with --overwrite, or at "
            "another number of repetitions without --extend."
        )


def refuse_overwriting_in_vain(protocol: ProtocolTable, spent: Usage) -> None:
    """Results are not dropped when the runs that stay leave nothing to measure them again with."""
    reason = Budget(protocol, spent).stop_reason
    if reason:
        raise Refusal(f"Nothing was overwritten: {reason}.")


def refuse_twins(scenario: ResolvedScenario, launched: Container[str]) -> None:
    """Refuses two cells that are the same once their agent files are read, unless one says why.

    Sources that differ only in what the agent does not load are let through, with a warning.
    """
    contents: dict[str, list[object]] = {}
    for arm in scenario.arms:
        if arm.settings.without:
            continue
        source = arm.settings.agent_files
        unknown = arm.key if arm.key in scenario.without_agent_files else None
        contents.setdefault(arm.cell, []).append((arm.identity, source and source.unread, unknown))
    seen: dict[str, str] = {}
    for cell, content in contents.items():
        twin = seen.setdefault(repr(content), cell)
        is_a_baseline = cell == scenario.reference and scenario.protocol.reference_repetitions
        if twin != cell and (twin if is_a_baseline else cell) in launched and not scenario.cells[cell]:
            raise Refusal(
                f'{scenario.path}: the cells "{twin}" and "{cell}" have the same agent files, and nothing else '
                f'differs. Change one, or give "{cell}" a description if it is a deliberate A/A control.'
            )


def refuse_same_version(
    scenario: Scenario, arms: Iterable[Arm], versions: Mapping[str, str], launched: Container[str]
) -> None:
    """Refuses two cells that differ only in how they name one version, as when "latest" is the reference's.

    `versions` are those of the cells that name none. A cell with a description only gets a warning.
    """
    declared = {arm.key: arm.settings.version for arm in scenario.arms}
    contents: dict[str, list[object]] = {}
    last_arms = {}
    for arm in arms:
        version = arm.settings.version or versions.get(arm.settings.agent)
        last_arms[arm.cell] = as_run = arm.with_settings(version=version)
        contents.setdefault(arm.cell, []).append(as_run.identity)
    seen: dict[str, Arm] = {}
    for cell, arm in last_arms.items():
        twin = seen.setdefault(repr(contents[cell]), arm)
        if declared[twin.key] == declared[arm.key] or not (cell in launched or twin.cell in launched):
            continue
        same = (
            f'the cells "{twin.cell}" and "{cell}" both run {arm.settings.agent} {arm.settings.version}, '
            "and nothing else differs"
        )
        if not scenario.cells[cell]:
            raise Refusal(
                f"{scenario.path}: {same}, so nothing was spent. Give one another `version`, or give "
                f'"{cell}" a description if it is a deliberate A/A control.'
            )
        note(f"! {same}")


def needing_calls(scenario: Scenario, arm: Arm) -> list[str]:
    """Names the checks and the judges that need an arm's tool calls."""
    names = []
    for name, check in scenario.checks_on(arm.task).items():
        if set(check.asks) & set(ON_CALLS):
            names.append(f'the check "{name}"')
    for judge in scenario.judges:
        if "calls" in judge.pieces:
            names.append(f"the {judge.name}")
    return names


def refuse_needing_calls(scenario: Scenario, arm: Arm) -> None:
    """Refuses a check or a judge that needs the tool calls of an agent that lists none."""
    agent, needs = arm.settings.agent, needing_calls(scenario, arm)
    if needs and AGENTS[agent].session_format.lists_tools is False:
        raise Refusal(
            f'the agent "{agent}" does not report its tool calls, which are needed by {first_few(needs)}. '
            'Check what it left instead, with `changed`, `added`, `said` or `passes`, and give no judge "calls".'
        )


def refuse_follow_ups(arm: Arm) -> None:
    """Refuses follow-ups for an agent that cannot go on with a session."""
    agent = arm.settings.agent
    if len(arm.prompts) > 1 and not isinstance(AGENTS[agent], Resumable):
        raise Refusal(f'the agent "{agent}" cannot continue a session. Set follow_up = [] in this cell.')


def refuse_placeholders(to_measure: Iterable[Arm]) -> None:
    """A rehearsal may run on a prompt that nobody has written yet, since it costs nothing."""
    for arm in to_measure:
        prompt = arm.files[PROMPT]
        if arm.settings.provider != SCRIPTED and PLACEHOLDER.encode() in prompt.data:
            place = prompt.origin or f'The prompt of "{arm.key}"'
            raise Refusal(
                f"{place} still holds its placeholder, so nothing was spent. Write your task there."
            )


def refuse_masked_files(to_measure: Iterable[Arm]) -> None:
    """Refuses to measure with archived agent files that were masked: new runs would not get what the others did."""
    for arm in to_measure:
        masked = [name for name, blob in arm.under(AGENT_FILES).items() if blob.masked_from]
        source = arm.settings.agent_files
        if masked and source:
            restore = f"Restore it, at the commit {source.commit}." if source.commit else "Restore it."
            raise Refusal(
                f'"{arm.cell}" has runs left, and {source.name} is not at hand. The archived {masked[0]} cannot '
                f"stand in for it, since it was masked or edited. {restore}"
            )
