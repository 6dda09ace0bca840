"""The MCP servers of a plan's arms, and those in which its cells differ."""

from dataclasses import replace

from trysquare.agents.mcp import McpServer
from trysquare.execution.workload import Workload
from trysquare.experiment.planning.arm_files import ArmFiles
from trysquare.experiment.planning.past import Past
from trysquare.experiment.planning.plan import Plan
from trysquare.scenario.arm import Arm


def with_servers(workload: Workload, plan: Plan) -> Workload:
    """A cell is compared with every other of the plan, whether or not this launch measures that one."""
    files = ArmFiles(plan.scenario.config)
    tasks = {plan.arms[key].task for key in workload.measured}
    arms = [arm for arm in plan.arms.values() if arm.task in tasks]
    servers = {arm.key: files.servers(arm) for arm in arms}
    versions = {arm.key: [_version(files, arm, server) for server in servers[arm.key]] for arm in arms}
    varied: dict[str, set[str]] = {}
    unchecked = _begun_unchecked(plan.past)
    for arm in arms:
        if arm.key in unchecked:
            continue
        for server, version in zip(servers[arm.key], versions[arm.key], strict=True):
            if any(version not in versions[other.key] for other in arms if other.task == arm.task):
                varied.setdefault(arm.key, set()).add(server.name)
    return replace(workload, servers={key: servers[key] for key in workload.measured}, varied_servers=varied)


def _begun_unchecked(past: Past) -> set[str]:
    """The arms whose servers may never have started. To refuse them now would strand the runs that are paid."""
    arms: set[str] = set()
    for matrix in past.binding:
        arms |= matrix.ledger.cells.keys() - matrix.ledger.servers_checked
    return arms - past.reset


def _version(files: ArmFiles, arm: Arm, server: McpServer) -> tuple[McpServer, list[str]]:
    """Its entry, and the text of the tree's files that its command names."""
    tree = files.of(arm)
    return server, [tree.text(word) for word in server.command]
