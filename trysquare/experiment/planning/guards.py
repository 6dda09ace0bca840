"""The refusals that keep one matrix from mixing two experiments."""

import json
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from trysquare.archive.commands import matrix_command, overwrite_flags, timeout_flag
from trysquare.archive.records import Row
from trysquare.archive.snapshot import Snapshot
from trysquare.errors import Refusal
from trysquare.experiment.request import over_budget
from trysquare.scenario.arm import AGENT_FILES, Arm
from trysquare.scenario.load import Scenario
from trysquare.usage import Usage

if TYPE_CHECKING:
    from trysquare.experiment.planning.plan import Plan


def refuse_a_mixed_matrix(plan: "Plan") -> None:
    past = plan.past
    if past.matrix:
        _refuse_changed_arms(plan, past.matrix, past.standing)
    if past.source:
        _refuse_changed_arms(plan, past.source, (plan.kept[run] for run in plan.to_carry))
    if plan.request.strict or plan.to_finish:
        for matrix in past.binding:
            _refuse_another_timeout(plan, matrix)
            _refuse_another_isolation(plan, matrix)
            _refuse_another_network(plan, matrix)
            _refuse_another_version(plan, matrix)
    if past.replaced and plan.to_finish:
        _refuse_overwriting_in_vain(plan)


def _refuse_changed_arms(plan: "Plan", matrix: Snapshot, results: Iterable[Row]) -> None:
    """An arm that has produced nothing may change. One with a result is frozen."""
    measured = [key for key in dict.fromkeys(row.arm for row in results) if key in plan.arms]
    changes = {key: "; ".join(matrix.arms[key].changes_in(plan.arms[key])) for key in measured}
    changed = [key for key in measured if changes[key]]
    if not changed:
        return
    lines = [f"{matrix.name} holds results that the scenario no longer describes."]
    for change in dict.fromkeys(changes[key] for key in changed):
        names = ", ".join(f'"{key}"' for key in changed if changes[key] == change)
        lines.append(f"  {names}: {change}")
    if changed == measured and not plan.request.overwrite:
        flags = ["--overwrite"]
    else:
        flags = [*timeout_flag(matrix.ledger), *overwrite_flags([*plan.request.overwrite, *changed])]
    command = matrix_command("run", matrix.path, *flags, scenario=plan.scenario)
    lines += ["Undo the change, or measure again, which replaces those results:", f"  {command}"]
    raise Refusal("\n".join(lines))


def _refuse_another_timeout(plan: "Plan", matrix: Snapshot) -> None:
    before, now = matrix.ledger.timeout, plan.ledger.timeout
    if before not in (None, now) and not plan.request.timeout:
        raise Refusal(
            f"{matrix.name} was measured with a timeout of {before} s, and it is now {now} s. "
            f"A timeout shapes results. Keep it with --timeout {before}, or change it with "
            f"--timeout {now}, which the synthesis will state."
        )


def _refuse_another_isolation(plan: "Plan", matrix: Snapshot) -> None:
    before, now = matrix.ledger.isolation or "none", plan.ledger.isolation
    if before != now:
        raise Refusal(
            f'{matrix.name} was measured with the isolation backend "{before}", and the config '
            f'asks for "{now}". Restore isolation.backend, or measure again with --overwrite.'
        )
    if matrix.ledger.private_home != plan.ledger.private_home:
        home = "private" if matrix.ledger.private_home else "shared"
        raise Refusal(
            f"{matrix.name} was measured with a {home} home, and the config asks for the other. "
            "Restore isolation.home, or measure again with --overwrite."
        )
    if matrix.ledger.toolchain != plan.ledger.toolchain:
        measured = "with" if matrix.ledger.toolchain else "without"
        raise Refusal(
            f'{matrix.name} was measured {measured} toolchain = "path", and the config asks for the other. '
            "Restore isolation.toolchain, or measure again with --overwrite."
        )


def _refuse_another_network(plan: "Plan", matrix: Snapshot) -> None:
    before, now = matrix.ledger, plan.ledger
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


def _refuse_another_version(plan: "Plan", matrix: Snapshot) -> None:
    agent = plan.scenario.agent
    wanted = plan.ledger.agents | ({agent.name: agent.version} if agent.version else {})
    for name, version in matrix.ledger.agents.items():
        if wanted[name] != version:
            raise Refusal(
                f"{matrix.name} was measured with {name} {version}, not {wanted[name]}. One matrix never mixes "
                "two versions: restore agent.version, or measure again with --overwrite."
            )


def _refuse_overwriting_in_vain(plan: "Plan") -> None:
    """Results are not dropped when the runs that stay leave nothing to measure them again with."""
    staying = (row.spent for row in plan.past.rows if row.arm not in plan.past.reset)
    if reason := over_budget(plan.scenario.protocol, sum(staying, Usage())):
        raise Refusal(f"Nothing was overwritten: {reason}.")


# MERGED The refusals that only the agent files themselves can bring.


def refuse_twins(scenario: Scenario, launched: Container[str]) -> None:
    """Sources that differ only in what the agent does not load are let through, with a warning."""
    contents: dict[str, list[object]] = {}
    for arm in (arm for arm in scenario.arms if not arm.settings.without):
        source = arm.settings.agent_files
        unknown = arm.key if arm.awaits_agent_files else None
        contents.setdefault(arm.cell, []).append((arm.identity, source and source.unread, unknown))
    seen: dict[str, str] = {}
    for cell, content in contents.items():
        twin = seen.setdefault(repr(content), cell)
        if twin != cell and cell in launched and not scenario.cells[cell]:
            raise Refusal(
                f'{scenario.path}: the cells "{twin}" and "{cell}" have the same agent files, and nothing else '
                f'differs. Change one, or give "{cell}" a description if it is a deliberate A/A control.'
            )


def refuse_masked_files(to_measure: Iterable[Arm]) -> None:
    """New runs would not get what the earlier ones did."""
    for arm in to_measure:
        masked = [name for name, blob in arm.under(AGENT_FILES).items() if blob.masked_from]
        if masked and (source := arm.settings.agent_files):
            restore = f"Restore it, at the commit {source.commit}." if source.commit else "Restore it."
            raise Refusal(
                f'"{arm.cell}" has runs left, and {source.name} is not at hand. The archived {masked[0]} cannot '
                f"stand in for it, since it was masked or edited. {restore}"
            )
