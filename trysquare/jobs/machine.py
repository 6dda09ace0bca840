"""A kit made ready on one machine: its starting points, its agents, and the means to start them."""

import os
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from trysquare.agents.protocol import Call, Invocation, Program
from trysquare.agents.registry import AGENTS, known_secrets
from trysquare.errors import Refusal
from trysquare.jobs.kit import Kit, checkout_in, extension_in
from trysquare.masking import Secrets
from trysquare.process.home import named_under_home, with_private_home
from trysquare.process.scratch import private_temporary, room
from trysquare.process.supervisor import Finished, Supervisor
from trysquare.scenario.arm import GIVEN, SCRIPT, SCRIPTED, SETUP, SKILLS, Arm, Blob
from trysquare.text import Say, one_line
from trysquare.workspace.git import neutral_environment, without_git_variables
from trysquare.workspace.links import through_links
from trysquare.workspace.start import Recipe, StartingPoint, StartingPoints
from trysquare.workspace.trees import Stock, Tree

if TYPE_CHECKING:
    from trysquare.agents.scripted.server import ScriptedServer


class Machine:
    """`home` is the launch's scratch folder, whose `supplies` are already gathered."""

    def __init__(self, kit: Kit, home: Path, supervisor: Supervisor, say: Say) -> None:
        self.kit, self.home, self.supplies, self.supervisor = kit, home, home / "supplies", supervisor
        self.sandbox = kit.sandbox and replace(
            kit.sandbox, hidden=[*kit.sandbox.hidden, str(home.parents[1])]
        )
        self.programs: dict[str, Program] = {}
        self.starts: dict[str, StartingPoint] = {}
        self._etalons: dict[Path, Stock] = {}
        self._say = say
        self._server: ScriptedServer | None = None
        self._lock = threading.Lock()

    def prepare_starting_points(self) -> None:
        points, secrets = StartingPoints(self.home / "starts", self._run_setup), known_secrets()
        for key, arm in self.kit.arms.items():
            settings = arm.settings
            recipe = Recipe(
                checkout=checkout_in(self.supplies, arm),
                commit=settings.commit,
                setup=arm.files.get(SETUP),
                setup_once=settings.setup_once,
                history=settings.history,
                injected=through_links(checkout_in(self.supplies, arm), AGENTS[settings.agent].injects(arm)),
                given=arm.under(GIVEN),
                skills=arm.under(SKILLS),
            )
            self.starts[key] = points.get(recipe, secrets)

    def locate(self, agents: Iterable[str]) -> None:
        self.programs = {
            name: AGENTS[name].locate(self.kit.versions.get(name), self._say) for name in sorted(agents)
        }

    def room(self) -> AbstractContextManager[Path]:
        return room(self.home)

    def lend_etalon(self, arm: Arm, path: Path, keep: bool = False) -> AbstractContextManager[Tree]:
        """A copy for a validator, which may write in it. The checkout itself is the template of every tree."""
        checkout = checkout_in(self.supplies, arm)
        with self._lock:
            if checkout not in self._etalons:
                self._etalons[checkout] = Stock(checkout, self.home / "etalons")
        return self._etalons[checkout].lend(path, keep)

    def environment(self, folder: Path) -> dict[str, str]:
        """The operator's variables, with a git that is neutral and cannot see above `folder`."""
        return without_git_variables() | neutral_environment(folder)

    def at_home(self, env: dict[str, str], folder: Path, lent: Iterable[Path] = ()) -> dict[str, str]:
        """The environment, with a home in `folder` if the config asks for private ones."""
        return with_private_home(env, folder / "home", [*self.kit.bound, *lent]) if self.kit.private_home else env

    def call(self, arm: Arm, folder: Path, run: str) -> Call:
        extensions = {
            e.name: extension_in(self.supplies, arm, e.name) / e.load for e in arm.settings.extensions
        }
        endpoint = (
            self._scripted().endpoint(arm.files.get(SCRIPT), run)
            if arm.settings.provider == SCRIPTED
            else None
        )
        return Call(arm, self.programs[arm.settings.agent], folder, extensions, endpoint, self.kit.timeout)

    def start(self, call: Call, invocation: Invocation, timeout: float) -> Finished:
        with private_temporary(self.home) as temporary:
            return self._start(call, invocation, timeout, temporary)

    def _start(self, call: Call, invocation: Invocation, timeout: float, temporary: Path) -> Finished:
        steering = AGENTS[call.arm.settings.agent].steering
        env = {
            name: value
            for name, value in (without_git_variables() | dict(call.program.env)).items()
            if not name.startswith(steering) or invocation.needs(name)
        }
        argv = list(invocation.argv)
        if self.sandbox:
            env = self.sandbox.environment(env, invocation.variables)
            bricks = (extension_in(self.supplies, call.arm, name) for name in call.extensions)
            shown = [str(p) for brick in bricks for p in (brick, (brick / "node_modules").resolve())]
            argv[:0] = self.sandbox.prefix(
                [*call.program.folders, *shown, *invocation.readable],
                [str(call.room), str(temporary), *invocation.writable],
            )
        else:
            env = self.at_home(env, call.room, named_under_home(call.room / "agent"))
        if call.endpoint:
            env |= {name: f"127.0.0.1,{env.get(name, '')}".rstrip(",") for name in ("NO_PROXY", "no_proxy")}
        env |= neutral_environment(call.room) | {"TMPDIR": str(temporary)} | dict(invocation.env)
        finished = self.supervisor.run(
            argv, cwd=call.tree, env=env, logs=call.room / "logs", timeout=timeout, stdin=invocation.stdin
        )
        call.room.chmod(0o700)  # The agent may have locked it.
        self.mask_logs(finished, call.arm.key)
        return finished

    def secrets(self, arm: str | None = None) -> Secrets:
        """Read again each time, since a login may have been renewed. A judge and `setup` have no starting point."""
        return known_secrets() - (self.starts[arm].public if arm in self.starts else Secrets())

    def mask_logs(self, finished: Finished, arm: str | None = None) -> None:
        """Before anything reads them, since every message made from a log cuts it."""
        secrets = self.secrets(arm)
        secrets.mask_log(finished.stdout)
        secrets.mask_log(finished.stderr)

    def probe(self, arm: Arm) -> str | None:
        with self.room() as folder:
            call = self.call(arm, folder, "probe")
            call.tree.mkdir()
            return AGENTS[arm.settings.agent].probe(call, partial(self.start, call, timeout=120))

    def refuse_context_above(self, arm: Arm) -> None:
        """Agents read context files from every folder above their tree."""
        above = (
            folder / name for folder in self.home.parents for name in AGENTS[arm.settings.agent].context_files
        )
        if not self.sandbox and (found := next(filter(os.path.isfile, above), None)):
            raise Refusal(
                f"{found} is above the workdir, so the agent would read it in every cell that loads a context. "
                "Set defaults.workdir in the config to a folder with no such file above it."
            )

    def close(self) -> None:
        self.supervisor.close()
        if self._server:
            self._server.close()

    def _scripted(self) -> "ScriptedServer":
        from trysquare.agents.scripted.server import ScriptedServer

        with self._lock:
            self._server = self._server or ScriptedServer()
            return self._server

    def _run_setup(self, program: Blob, tree: Path) -> None:
        with self.room() as folder:
            argv, env = program.install(folder / "setup"), self.environment(tree.parent)
            done = self.supervisor.run(argv, cwd=tree, env=env, logs=folder, timeout=self.kit.timeout)
            if done.status != 0:
                self.mask_logs(done)
                how = (
                    f"exited with {done.status}" if done.status else f"was ended after {done.duration:.0f} s"
                )
                raise Refusal(f"the setup {program.origin or 'script'} {how}: {one_line(done.complaint())}")
