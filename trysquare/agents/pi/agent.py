"""Starting pi so that only the cell decides what it is given."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from trysquare.agents import install
from trysquare.agents.config_files import ConfigFiles, all_but_the_first, servers_in, settings_in, texts_at
from trysquare.agents.logins import hand_back
from trysquare.agents.pi import home, program, route
from trysquare.agents.pi.program import PiExporter, bundled
from trysquare.agents.pi.session import read
from trysquare.agents.protocol import Agent, Call, Exporter, Invocation, Program, Start, Wording
from trysquare.agents.session_files import last_in_session
from trysquare.agents.transcript import Message, ToolUse, records
from trysquare.errors import Refusal, suggest
from trysquare.process.supervisor import Finished
from trysquare.providers.signs import Sign
from trysquare.scenario.arm import CONTEXT, PROMPT, SKILLS, SUBAGENTS, SYSTEM, Arm, Blob
from trysquare.scenario.file_tree import FileTree
from trysquare.text import one_line

# MERGED The files of a repository that configure pi.


CONTEXT_NAMES = ("AGENTS.override.md", "AGENTS.md", "AGENTS.MD", "CLAUDE.md", "CLAUDE.MD")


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


# MERGED What pi prints of its provider while it runs.


def sign_in(event: dict[str, Any]) -> Sign | None:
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


_SESSIONS = "session/*.jsonl"

_NO_DISCOVERY = ("-ns", "-np", "-ne")
"""Of skills, prompt templates and extensions."""


class Pi:
    default_version = program.DEFAULT_VERSION
    steering: tuple[str, ...] = ("PI_",)
    context_files: tuple[str, ...] = CONTEXT_NAMES
    config_files = FILES
    wording = Wording(skill_list=r"^<skills>\n[\s\S]*?^</skills>", skill=r"<name>(.*)</name>[\s\S]*?</skill>")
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
            files |= {"AGENTS.override.md": None, "AGENTS.md": arm.files[CONTEXT]}
        if SYSTEM in arm.files:
            files[".pi/SYSTEM.md"] = arm.files[SYSTEM]
        return files | {
            f".pi/{name}": blob for name, blob in arm.files.items() if name.startswith((SKILLS, SUBAGENTS))
        }

    def locate(self, version: str | None) -> Program:
        return program.locate(version)

    def probe(self, call: Call, start: Start) -> str:
        """Asks pi what it resolved. It would lower the thinking level and send an unknown name as typed."""
        asked = b'{"type":"get_state"}\n{"type":"get_available_models"}\n'
        finished = start(replace(self._invocation(call, "--mode", "rpc", "--no-session"), stdin=asked))
        answers = _answers(finished, call.arm.settings.provider)
        settings, state = call.arm.settings, answers["get_state"]
        offered = [(model["provider"], model["id"]) for model in answers["get_available_models"]["models"]]
        provider, model = state["model"]["provider"], state["model"]["id"]
        if not (models := [name for owner, name in offered if owner == provider]):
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
            if not any(subagent.model.split(":")[0].lower() in "/".join(each).lower() for each in offered):
                raise Refusal(
                    f'no provider has the model "{subagent.model}" of the subagent "{name}". '
                    "In a sandbox, a model of another provider is written as provider/model."
                )
        return str(model)

    def invoke(self, call: Call) -> Invocation:
        return self._invocation(call, "-p", "--mode", "json", "--session-dir", str(call.scratch / "session"))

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
        return last_in_session(call, _SESSIONS, read)

    def credentials(self, provider: str) -> list[str]:
        return list(home.credentials(provider))

    def secrets(self) -> Iterable[str]:
        return home.secrets()

    def accounts(self) -> Iterable[str]:
        return home.account()

    def _invocation(self, call: Call, *mode: str) -> Invocation:
        arm, settings = call.arm, call.arm.settings
        own = [str(call.extensions[each.name]) for each in settings.extensions if not each.nested]
        nested = [str(call.extensions[each.name]) for each in settings.extensions if each.nested]
        if settings.subagents:
            own.append(bundled(call.scratch, "confine", {"names": sorted(settings.subagents)}))
        if settings.provider == "llama.cpp":
            own.append("builtin:llama.cpp")
        if settings.extensions and not arm.loads_context:
            nested.insert(0, bundled(call.scratch, "no-context", {}))
        if not call.endpoint:  # A scripted failure comes again at every try.
            own.append(bundled(call.scratch, "wait", {"journal": str(call.journal)}))
            nested.append(own[-1])
        skills = sorted({name.partition("/")[0] for name in arm.under(SKILLS)})
        argv = [
            *call.program.argv,
            *mode,
            *("--provider", settings.provider, "--model", settings.model, "--thinking", settings.thinking),
            *(
                "-a",
                *([] if settings.agent_files else _NO_DISCOVERY),
                *([] if arm.loads_context else ["-nc"]),
            ),
            *(word for path in own for word in ("-e", path)),
            *(word for name in skills for word in ("--skill", str(call.tree / ".pi/skills" / name))),
        ]
        env = {
            "PI_CODING_AGENT_DIR": str(call.scratch / "agent"),
            "PI_OFFLINE": "1",
            # Each call has its own temporary folder, where Node would compile pi afresh.
            "NODE_COMPILE_CACHE": str(install.cache() / "compiled"),
        }
        home.make_home(call.scratch / "agent", call, nested)
        invocation = Invocation(
            argv, arm.files[PROMPT].data, env, home.provider_variables(call), sign_in=sign_in
        )
        if call.endpoint:
            return invocation
        reach_provider = route.routed if call.is_closed else home.lend
        return reach_provider(call, call.scratch / "agent", invocation)


def _answers(finished: Finished, provider: str) -> dict[str, Any]:
    try:
        answers = {each.get("command"): each.get("data") for each in records(finished.stdout)}
    except Refusal:
        answers = {}
    if not (answers.get("get_available_models") and (answers.get("get_state") or {}).get("model")):
        advice = f"Providers of your own are declared in {home.operator_home() / 'models.json'}."
        if provider == "llama.cpp":
            advice = "pi learns a llama.cpp server's models when you start it once and type /llama."
        raise Refusal(f"pi does not start: {one_line(finished.complaint())} ({advice})")
    return {str(command): data for command, data in answers.items()}


AGENT: Agent = Pi()
