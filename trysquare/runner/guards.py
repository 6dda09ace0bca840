"""The refusals that keep one matrix from mixing two experiments, or from passing its budget."""

from collections.abc import Iterable, Mapping, Sequence

from trysquare.archive.inputs import changes
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Ledger, Row
from trysquare.console import spend
from trysquare.errors import Refusal
from trysquare.runner.request import Request
from trysquare.scenario.arm import Arm
from trysquare.scenario.load import Scenario
from trysquare.scenario.schema import ProtocolTable
from trysquare.usage import Usage


def refuse_changed(
    scenario: Scenario, request: Request, matrix: Matrix, arms: Mapping[str, Arm], results: Sequence[Row]
) -> None:
    """An arm that has produced nothing may change. One with a result is frozen."""
    measured = [key for key in dict.fromkeys(row.arm for row in results) if key in arms]
    if not (changed := {key: found for key in measured if (found := changes(matrix, arms[key]))}):
        return
    causes: dict[str, list[str]] = {}
    for key, found in changed.items():
        causes.setdefault("; ".join(found), []).append(f'"{key}"')
    named = [*request.overwrite, *changed]
    every = len(changed) == len(measured) and not request.overwrite
    flags = ["--overwrite"] if every else [word for key in named for word in ("--overwrite", key)]
    lines = [f"{matrix.name} holds results that the scenario no longer describes."]
    lines += [f"  {', '.join(keys)}: {cause}" for cause, keys in causes.items()]
    lines.append("Undo the change, or measure again, which replaces those results:")
    raise Refusal("\n".join([*lines, f"  {request.command(scenario, matrix.ledger.repetitions, *flags)}"]))


def refuse_other_conditions(
    scenario: Scenario, request: Request, earlier: Sequence[Matrix], ledger: Ledger
) -> None:
    agent = scenario.agent
    for matrix in earlier:
        old = matrix.ledger
        if old.timeout not in (None, ledger.timeout) and not request.timeout:
            raise Refusal(
                f"{matrix.name} was measured with a timeout of {old.timeout} s, and it is now {ledger.timeout} s. "
                f"A timeout shapes results. Keep it with --timeout {old.timeout}, or change it with "
                f"--timeout {ledger.timeout}, which the synthesis will state."
            )
        if (old.isolation or "none") != ledger.isolation:
            raise Refusal(
                f'{matrix.name} was measured with the isolation backend "{old.isolation or "none"}", and the config '
                f'asks for "{ledger.isolation}". Restore isolation.backend, or measure again with --overwrite.'
            )
        wanted = ledger.agents | ({agent.name: agent.version} if agent.version else {})
        for name, version in old.agents.items():
            if wanted[name] != version:
                raise Refusal(
                    f"{matrix.name} was measured with {name} {version}, not {wanted[name]}. One matrix never mixes "
                    "two versions: restore agent.version, or measure again with --overwrite."
                )


def over_budget(protocol: ProtocolTable, spent: Usage) -> str | None:
    for key, used in (("max_cost", spent.cost), ("max_tokens", spent.tokens)):
        if (limit := getattr(protocol, key)) and used >= limit:
            return f"the budget is spent ({spend(spent)}; {key} = {limit}). Raise protocol.{key} to go on"
    return None


def refuse_overwrite_in_vain(scenario: Scenario, remaining: Iterable[Row]) -> None:
    """Results are not dropped when the runs that stay leave nothing to measure them again with."""
    if reason := over_budget(scenario.protocol, sum((row.spent for row in remaining), Usage())):
        raise Refusal(f"Nothing was overwritten: {reason}.")
