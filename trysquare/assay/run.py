"""One run, as a validator sees it, and the decorator that makes a script of a function.

A validator starts once for each run, so each member imports what it needs when it is first used.
"""

from __future__ import annotations

import os
import sys

from trysquare.assay.metric import CannotJudge, Metric, as_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from pathlib import Path
    from typing import Any

    from trysquare.agents.transcript import ToolUse, Transcript


class ToolCall:
    """One call of a tool, as the agent made it."""

    def __init__(self, name: str, arguments: dict[str, Any], failed: bool = False) -> None:
        self.name, self.arguments, self.failed = name, arguments, failed
        self._use: ToolUse | None = None
        self._cwd = ""

    def wrote(self, path: str | os.PathLike[str]) -> bool:
        """Whether it wrote that file of the tree. A shell command is read, not run: see the manual."""
        from trysquare.agents.sessions import tool_use
        from trysquare.agents.transcript import Transcript
        from trysquare.assay.activity import Activity

        use = self._use or tool_use(self.name, self.arguments)
        if use.shell is None:
            if self.failed:
                return False
            if use.writes is None:
                raise CannotJudge(f'the tool "{self.name}" is unknown, so nothing tells what it wrote')
        if self._use is None:
            use.failed = self.failed
        activity = Activity(Transcript(events=[use], cwd=self._cwd or "/"))
        wanted = activity.in_tree(os.fspath(path))
        return any(written.name == wanted for written in activity.writes_of(1))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ToolCall):
            return NotImplemented
        return (self.name, self.arguments, self.failed) == (other.name, other.arguments, other.failed)

    def __repr__(self) -> str:
        return f"ToolCall({self.name!r}, {self.arguments!r}, failed={self.failed})"


class Assay:
    """Reads a context, given as a mapping or as its file. A part that is missing raises `CannotJudge`."""

    def __init__(self, context: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        if isinstance(context, str | os.PathLike):
            import json

            with open(context, "rb") as file:
                context = json.load(file)
        self.context: Mapping[str, Any] = context
        self._parts: dict[str, Any] = {}

    @classmethod
    def fake(cls, **parts: Any) -> Assay:
        """For a validator's own tests: answers only the parts given, each under its member's name."""
        for name in parts:
            if name.startswith("_") or not hasattr(cls, name):
                raise TypeError(f"Assay has no part named {name}")
        run = cls({})
        run._parts = parts
        return run

    @property
    def repo(self) -> Path:
        """This validator's own copy of the tree as the agent left it."""
        return _path(self._part("repo"))

    @property
    def etalon(self) -> str:
        """The etalon's tag or commit id."""
        return str(self._part("etalon", lambda: self._key("etalon")["tag"]))

    @property
    def prompt(self) -> str:
        """What the agent was asked."""
        return str(self._part("prompt", lambda: self._text("prompt")))

    @property
    def response(self) -> str:
        """The agent's last message."""
        return str(self._part("response", lambda: self._text("response")))

    @property
    def declared(self) -> tuple[str, ...]:
        """The metrics that this validator must give."""
        return tuple(self._part("declared"))

    @property
    def files_at_etalon(self) -> list[str]:
        """The paths that the etalon tracks."""
        return list(self._part("files_at_etalon", lambda: self._key("files")))

    @property
    def touched(self) -> frozenset[str]:
        """The paths that the agent added, changed or removed."""
        return frozenset(self._part("touched"))

    @property
    def artefacts(self) -> frozenset[str]:
        """The touched paths that match the task's `artefacts`."""
        from trysquare.globs import Dialect, matches_any

        def matching() -> list[str]:
            globs = self.context.get("artefacts", ())
            return [path for path in self.touched if matches_any(path, globs, Dialect.FNMATCH)]

        return frozenset(self._part("artefacts", matching))

    @property
    def given(self) -> frozenset[str]:
        """The paths that a `files` brick put in the tree."""
        if self.context:
            return frozenset(self._part("given", lambda: self.context.get("given", ())))
        return frozenset(self._part("given"))

    @property
    def task(self) -> str | None:
        """The task's name, or None in a scenario with no `[tasks]`."""
        name: str | None = self._part("task", lambda: self.context.get("task"))
        return name

    @property
    def data(self) -> dict[str, Any]:
        """The task's `data` table."""
        return dict(self._part("data"))

    @property
    def solution(self) -> Path:
        """A checkout of the task's solution."""
        return _path(self._part("solution", lambda: self._key("solution")["checkout"]))

    @property
    def hidden(self) -> list[str]:
        """The paths, in `solution`, of the test files that the agent was not shown."""
        return list(self._part("hidden"))

    @property
    def skills(self) -> Path:
        """The folder of the cell's skills. It does not exist when the cell has none."""
        return _path(self._part("skills"))

    @property
    def skills_expanded(self) -> tuple[str, ...]:
        """The skills that were expanded into a user message, in order."""
        from trysquare.assay.activity import skills_expanded

        return tuple(self._part("skills_expanded", lambda: skills_expanded(self._session())))

    @property
    def skills_used(self) -> tuple[str, ...]:
        """The skills that the run loaded, by the prompt's call or by its own choice, in order of first use."""
        from trysquare.assay.activity import Activity

        def used() -> list[str]:
            names = Activity(self._session()).skills_used()
            if names is None:
                raise CannotJudge('this agent lists no tool calls. Give its report "skills", a list of names')
            return names

        return tuple(self._part("skills_used", used))

    def tests(self, timeout: float = 300) -> Metric:
        """Runs `prepare`, then `test_command`: true if the runner's report, or else its summary, shows a pass."""
        from trysquare.assay.commands import judge_tests, reported

        def run() -> Metric:
            command, prepare = self._key("test_command"), self.context.get("prepare", ())
            with reported(self.context.get("fault")):
                sandbox, report = self.context.get("sandbox"), self.context.get("report")
                return judge_tests(self.repo, prepare, command, timeout, sandbox, report)

        result = self._part("tests", run)
        return result if isinstance(result, Metric) else Metric(result)

    def probe(
        self,
        command: Sequence[str],
        write: Mapping[str, str] | None = None,
        append: Mapping[str, str] | None = None,
        drop: str | None = None,
        timeout: float = 30,
    ) -> Any:
        """In a copy of the tree: deletes the glob `drop`, writes, appends, runs, and returns the JSON printed."""
        from trysquare.assay.commands import reported, run_probe

        if "probe" in self._parts:
            return self._parts["probe"]
        sandbox = self.context.get("sandbox")
        with reported(self.context.get("fault")):
            return run_probe(self.repo, command, write or {}, append or {}, drop, timeout, sandbox)

    def sources_at_etalon(self, pattern: str, exclude: str | None = None) -> str:
        """The text of the etalon's files that match, in order of their paths, joined by newlines."""
        from trysquare.globs import Dialect, matches_any

        if "sources_at_etalon" in self._parts:
            return str(self._parts["sources_at_etalon"])
        root = _path(self._key("etalon")["checkout"])
        texts = []
        for name in sorted(self.files_at_etalon):
            if not matches_any(name, [pattern], Dialect.FILES_ONLY):
                continue
            if exclude and matches_any(name, [exclude], Dialect.FILES_ONLY):
                continue
            if (root / name).is_file():
                texts.append((root / name).read_text("utf-8", errors="replace"))
        return "\n".join(texts)

    def tool_calls(self) -> list[ToolCall]:
        """The kept attempt's tool calls, in order."""

        def read() -> list[ToolCall]:
            session = self._session()
            if session.missing or not session.lists_tools:
                raise CannotJudge(session.missing or "this agent does not report its tool calls")
            calls = []
            for use in session.tool_uses:
                call = ToolCall(use.name, use.arguments, use.failed)
                call._use, call._cwd = use, session.cwd
                calls.append(call)
            return calls

        return list(self._part("tool_calls", read))

    def first_write(self, path: str | os.PathLike[str]) -> int | None:
        """The index in `tool_calls()` of the first call that wrote a file, or None."""
        if "first_write" in self._parts:
            faked: int | None = self._parts["first_write"]
            return faked
        for index, call in enumerate(self.tool_calls()):
            if call.wrote(path):
                return index
        return None

    def _part(self, name: str, read: Callable[[], Any] | None = None) -> Any:
        if name not in self._parts:
            self._parts[name] = read() if read else self._key(name)
        return self._parts[name]

    def _key(self, key: str) -> Any:
        if self.context.get(key) is None:
            raise CannotJudge(f'the context has no "{key}"')
        return self.context[key]

    def _text(self, key: str) -> str:
        try:
            return _path(self._key(key)).read_bytes().decode(errors="replace")
        except OSError as error:
            raise CannotJudge(f'the context\'s "{key}" cannot be read: {error.strerror}') from None

    def _session(self) -> Transcript:
        from trysquare.agents.sessions import read_session
        from trysquare.errors import Refusal

        sessions = sorted(_path(self._key("session")).glob("*.jsonl"))
        if not sessions:
            raise CannotJudge('the context\'s "session" holds no session')
        try:
            return read_session(sessions[-1])
        except Refusal as error:
            raise CannotJudge(str(error)) from None


def _path(name: str) -> Path:
    from pathlib import Path

    return Path(name)


class validator:
    """Wraps `fn(run: Assay) -> dict`. It stays callable, and `fn.cli()` is the script's entry."""

    def __init__(self, function: Callable[[Assay], Mapping[str, Any]]) -> None:
        self.__wrapped__ = function
        self.__name__, self.__doc__ = function.__name__, function.__doc__

    def __call__(self, run: Assay) -> Mapping[str, Any]:
        return self.__wrapped__(run)

    def cli(self, argv: Sequence[str] | None = None) -> int:
        """Scores the run of the `context.json` on the command line, and returns the exit status."""
        import json

        arguments = sys.argv[1:] if argv is None else argv
        if len(arguments) != 1:
            print(f"usage: {sys.argv[0]} CONTEXT.json", file=sys.stderr)
            return 2
        # A stray print() must not spoil the JSON on standard output.
        stdout, sys.stdout = sys.stdout, sys.stderr
        try:
            answers = self(Assay(arguments[0]))
        except CannotJudge as reason:
            print(f"cannot judge: {reason}", file=sys.stderr)
            return 1
        finally:
            sys.stdout = stdout
        print(json.dumps(as_json(answers), default=_plain))
        return 0


def _plain(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(
        f"a metric cannot be a {type(value).__name__}: return a boolean, number, text, list or set"
    )
