"""Starting pi so that only the cell decides what it is given."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trysquare.agents.config_files import ConfigFiles, all_but_the_first, servers_in, settings_in, texts_at
from trysquare.agents.install import latest_version
from trysquare.agents.logins import hand_back
from trysquare.agents.pi import login, program
from trysquare.agents.pi.program import PiExporter, bundled
from trysquare.agents.pi.session import CAP_REACHED, FORMAT
from trysquare.agents.protocol import Call, Exporter, Invocation, Program, Start, Wording
from trysquare.agents.session_files import last_in_session
from trysquare.agents.transcript import Message, ToolUse, records
from trysquare.errors import Refusal, suggest
from trysquare.process.supervisor import Finished
from trysquare.providers.signs import Sign
from trysquare.scenario.arm import CONTEXT, PROMPT, SKILLS, SUBAGENTS, SYSTEM, Arm, Blob
from trysquare.scenario.file_tree import FileTree
from trysquare.text import one_line

CONTEXT_NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")

_SESSIONS = "session/*.jsonl"
_NO_DISCOVERY = ("-ns", "-np", "-ne")
"""The flags that stop pi from looking for skills, prompt templates and extensions."""


def _resources(tree: FileTree) -> Iterator[str]:
    """Its settings may name resources elsewhere, such as `../.claude/skills`."""
    settings = settings_in(tree, ".pi/settings.json")
    for entry in texts_at(settings, "extensions", "skills", "prompts", "packages", "source"):
        if entry.startswith("../"):
            path = posixpath.join(".pi", entry).partition("/*")[0].rstrip("/")
            yield from (path, f"{path}/")


FILES = ConfigFiles(
    patterns=(*CONTEXT_NAMES, "/.pi", "/.agents/skills"),
    context=tuple(f"/{name}" for name in CONTEXT_NAMES),
    dormant=("/.pi/skills", "/.pi/prompts", "/.pi/extensions", "/.pi/mcp.json", "/.agents/skills"),
    referred_to=_resources,
    passed_over=lambda tree: all_but_the_first(tree, CONTEXT_NAMES),
    servers_file=".pi/mcp.json",
    servers=lambda tree: servers_in(settings_in(tree, ".pi/mcp.json").get("mcpServers")),
)


def read_sign(event: dict[str, Any]) -> Sign | None:
    """What a line that pi prints while it runs tells of its provider."""
    kind = event["type"]
    if kind == "turn_start":
        return Sign("open")
    if kind == "message_update":
        is_thinking = event["assistantMessageEvent"]["type"] in ("thinking_start", "thinking_delta")
        return Sign("thinking" if is_thinking else "open")
    if kind == "message_end" and event["message"]["role"] == "assistant":
        return Sign("closed" if event["message"]["stopReason"] in ("error", "aborted") else "answered")
    if kind in ("auto_retry_start", "summarization_retry_scheduled"):
        return Sign("failed", str(event["errorMessage"]), event["delayMs"] / 1000)
    return None


class Pi:
    default_version = program.DEFAULT_VERSION
    steering: tuple[str, ...] = ("PI_",)
    context_files: tuple[str, ...] = CONTEXT_NAMES
    config_files = FILES
    wording = Wording(skill_list=r"^<skills>\n[\s\S]*?^</skills>", skill=r"<name>(.*)</name>[\s\S]*?</skill>")
    session_format = FORMAT
    exporter: Exporter | None = PiExporter()

    def check_arm(self, arm: Arm) -> None:
        if arm.settings.subagents and not arm.settings.extensions:
            raise Refusal(
                "pi has no subagent tool of its own. Add an extension that gives one to this cell's `harness`."
            )
        if arm.settings.agent_files and any(each.nested for each in arm.settings.extensions):
            raise Refusal(
                'with `agent_files`, pi would load an extension with session = "nested" in its main session too. '
                "Remove one of the two from this cell."
            )

    def injects(self, arm: Arm) -> dict[str, Blob | None]:
        files: dict[str, Blob | None] = {}
        if CONTEXT in arm.files:
            files = {"AGENTS.override.md": None, "AGENTS.md": arm.files[CONTEXT]}
        if SYSTEM in arm.files:
            files[".pi/SYSTEM.md"] = arm.files[SYSTEM]
        for name, blob in arm.files.items():
            if name.startswith((SKILLS, SUBAGENTS)):
                files[f".pi/{name}"] = blob
        return files

    def latest_version(self) -> str:
        return latest_version(program.PACKAGE)

    def locate(self, version: str | None) -> Program:
        return program.locate(version)

    def locate_for(self, platform: str, version: str) -> Program:
        return program.locate_for(platform, version)

    def probe(self, call: Call, start: Start) -> str:
        """Asks pi what it resolved. It would lower the thinking level and send an unknown name as typed."""
        settings = call.arm.settings
        asked = b'{"type":"get_state"}\n{"type":"get_available_models"}\n'
        finished = start(replace(self._invocation(call, "--mode", "rpc", "--no-session"), stdin=asked))
        answers = _answers(finished, settings.provider)
        state, offered = answers["get_state"], answers["get_available_models"]["models"]
        provider, model = state["model"]["provider"], state["model"]["id"]
        models = [each["id"] for each in offered if each["provider"] == provider]
        if not models:
            raise Refusal(
                f'pi has no key or login for the provider "{settings.provider}". '
                f"Run `pi auth login {settings.provider}`, or set its key."
            )
        if model not in models:
            raise Refusal(
                f'the provider "{provider}" has no model "{settings.model}". {suggest(settings.model, models[:40])}'
            )
        if state["thinkingLevel"] != settings.thinking:
            raise Refusal(
                f'pi would run {model} with thinking "{state["thinkingLevel"]}", not "{settings.thinking}". '
                "Choose a level that the model has, or declare its reasoning in models.json."
            )
        for name, subagent in settings.subagents.items():
            wanted = subagent.model.split(":")[0].lower()
            if not any(wanted in f"{each['provider']}/{each['id']}".lower() for each in offered):
                raise Refusal(
                    f'no provider has the model "{subagent.model}" of the subagent "{name}". '
                    "In a sandbox, a model of another provider is written as provider/model."
                )
        return str(model)

    def invoke(self, call: Call) -> Invocation:
        return self._invocation(call, "-p", "--mode", "json", "--session-dir", str(call.scratch / "session"))

    def resume(self, call: Call, first: Sequence[str], turns_left: int | None) -> list[str]:
        """The extension that caps its turns counts those of the session itself."""
        return [*first, "--session", str(min(call.scratch.glob(_SESSIONS)))]

    def invoke_judge(self, call: Call, schemas: Mapping[str, object], verdict: Path) -> Invocation:
        """A call whose only tool writes its arguments, one for each metric, to the file `verdict`."""
        invocation = self.invoke(call)
        tool = bundled(call.scratch, "verdict", {"metrics": schemas, "file": str(verdict)})
        own = ["-e", tool, "--tools", "verdict", "--system-prompt", call.arm.files[SYSTEM].data.decode()]
        return replace(invocation, argv=[*invocation.argv, *own])

    def session(self, call: Call, finished: Finished) -> Path | None:
        hand_back()
        return min(call.scratch.glob(_SESSIONS), default=None)

    def last_event(self, call: Call) -> Message | ToolUse | None:
        return last_in_session(call, _SESSIONS, FORMAT)

    def credentials(self, provider: str) -> list[str]:
        return list(login.credentials(provider))

    def secrets(self) -> Iterable[str]:
        return login.secrets()

    def accounts(self) -> Iterable[str]:
        return login.account()

    def _invocation(self, call: Call, *mode: str) -> Invocation:
        arm, settings = call.arm, call.arm.settings
        extensions, nested_extensions = _extensions(call)
        argv = [*call.program.argv, *mode]
        argv += [
            "--provider",
            settings.provider,
            "--model",
            settings.model,
            "--thinking",
            settings.thinking,
            "-a",
        ]
        if not settings.agent_files:
            argv += _NO_DISCOVERY
        if not arm.loads_context:
            argv.append("-nc")
        for path in extensions:
            argv += ["-e", path]
        skills = {name.partition("/")[0] for name in arm.under(SKILLS)}
        for name in sorted(skills):
            argv += ["--skill", str(call.tree / ".pi/skills" / name)]

        folder = call.scratch / "agent"
        login.make_home(folder, call, nested_extensions)
        env = program.environment(folder)
        invocation = Invocation(
            argv, arm.files[PROMPT].data, env, login.provider_variables(call), sign_in=read_sign
        )
        if call.endpoint:
            return invocation
        if call.is_closed:
            return login.routed(call, folder, invocation)
        return login.lend(call, folder, invocation)


def _extensions(call: Call) -> tuple[list[str], list[str]]:
    """The extensions of the main session, and those of the sessions that it starts."""
    settings = call.arm.settings
    main: list[str] = []
    nested: list[str] = []
    if settings.extensions and not call.arm.loads_context:
        nested.append(bundled(call.scratch, "no-context", {}))
    for extension in settings.extensions:
        entry = str(call.extensions[extension.name])
        if extension.nested:
            nested.append(entry)
        else:
            main.append(entry)
    if settings.subagents:
        main.append(bundled(call.scratch, "confine", {"names": sorted(settings.subagents)}))
    if settings.max_turns:
        main.append(bundled(call.scratch, "turn-cap", {"turns": settings.max_turns, "mark": CAP_REACHED}))
    if settings.provider == "llama.cpp":
        main.append("builtin:llama.cpp")
    if not call.endpoint:  # A scripted failure comes again at every try.
        wait = bundled(call.scratch, "wait", {"journal": str(call.journal)})
        main.append(wait)
        nested.append(wait)
    return main, nested


def _answers(finished: Finished, provider: str) -> dict[str, Any]:
    """What pi answered to the probe, by command."""
    try:
        answers: dict[str, Any] = {
            str(each.get("command")): each.get("data") for each in records(finished.stdout)
        }
    except Refusal:
        answers = {}
    state = answers.get("get_state") or {}
    if answers.get("get_available_models") and state.get("model"):
        return answers
    advice = f"Providers of your own are declared in {login.operator_home() / 'models.json'}."
    if provider == "llama.cpp":
        advice = "pi learns a llama.cpp server's models when you start it once and type /llama."
    raise Refusal(f"pi does not start: {one_line(finished.complaint())} ({advice})")
