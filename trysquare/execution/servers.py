"""The free check that an arm's MCP servers start. Agents go on without one that fails, and most do not say so."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from trysquare.agents.config_files import McpServer
from trysquare.agents.protocol import Invocation
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.execution import handshake
from trysquare.execution.context import JobContext
from trysquare.scenario.arm import Arm
from trysquare.text import one_line

_GRACE = 30
_CHANCES = 2
"""A first start may be slow only because a cache is cold."""


class ServerCheck:
    """Starts each arm's servers once, in its tree and its sandbox, and tells the context which ones failed."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._silent: list[McpServer] = []
        """Those that ran out of time, once for each time. Waiting for them on every task would take minutes."""
        self._warned: set[tuple[str, str]] = set()

    def check(self, arm: Arm) -> None:
        """Refuses if one in which the cells differ fails: the matrix would not measure that difference."""
        workload = self._context.workload
        problems = self._problems(arm, workload.servers.get(arm.key, ()))
        self._context.failed_servers[arm.key] = sorted(problems)
        for name, problem in problems.items():
            failure = f'the MCP server "{name}" does not start: {problem}'
            if name in workload.varied_servers.get(arm.key, ()):
                raise Refusal(
                    f'in the cell "{arm.key}", {failure}. The cells differ in that server, '
                    f"so its effect would not be measured. {self._advice()}"
                )
            if (arm.cell, name) not in self._warned:
                self._warned.add((arm.cell, name))
                note(f'! in the cell "{arm.cell}", {failure}. {self._advice()}')

    def _problems(self, arm: Arm, servers: Sequence[McpServer]) -> dict[str, str]:
        given_up = [server for server in servers if self._silent.count(server) >= _CHANCES]
        problems = {server.name: handshake.NO_ANSWER for server in given_up}
        untried = [server for server in servers if server.name not in problems]
        if untried:
            problems |= self._greet(arm, untried)
            self._silent += [each for each in untried if problems.get(each.name) == handshake.NO_ANSWER]
        return problems

    def _greet(self, arm: Arm, servers: Sequence[McpServer]) -> dict[str, str]:
        context = self._context
        argv = [
            os.path.realpath(sys.executable),
            "-I",
            "-S",
            "-c",
            Path(handshake.__file__).read_text("utf-8"),
        ]
        asked = json.dumps([asdict(server) for server in servers]).encode()
        timeout = max(server.timeout for server in servers) + _GRACE
        with context.job_scratch() as folder, context.starts[arm.key].tree(folder / "repo"):
            finished = context.start(context.call(arm, folder, "servers"), Invocation(argv, asked), timeout)
            if finished.status != 0:
                raise Refusal(f"the MCP servers could not be checked: {one_line(finished.complaint())}")
            problems: dict[str, str] = json.loads(finished.stdout.read_bytes())
        refused = finished.traffic.refused
        closed = f" (the sandbox refused {one_line(refused[0], 200)})" if refused else ""
        secrets = context.secrets(arm.key)
        return {
            name: secrets.mask_message(f"{one_line(problem).rstrip('.')}{closed}")
            for name, problem in problems.items()
        }

    def _advice(self) -> str:
        isolation = self._context.isolation
        fixes = ["install it with `setup`"]
        if isolation.hides_the_machine:
            if not self._context.workload.toolchain:
                fixes.append('set isolation.toolchain = "path" if it is on your PATH')
            fixes.append("name its folder in isolation.bind and its variables in isolation.env")
        if isolation.network.is_closed:
            fixes.append("add the hosts that it calls or is fetched from to isolation.allow")
        return f"Mend its entry, or {', or '.join(fixes)}."
