"""Starting Codex so that only the cell decides what it is given."""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from trysquare import limits
from trysquare.agents import logins
from trysquare.agents.codex import login
from trysquare.agents.codex.login import renew_if_due
from trysquare.agents.codex.session import read
from trysquare.agents.config_files import ConfigFiles, all_but_the_first, servers_in, settings_in, texts_at
from trysquare.agents.install import native_program
from trysquare.agents.logins import hand_back, lend_login
from trysquare.agents.protocol import Agent, Call, Exporter, Invocation, Program, Start, Wording
from trysquare.agents.rehearsal import rehearse
from trysquare.agents.session_files import assemble, last_in_session, own_files
from trysquare.agents.transcript import Message, ToolUse
from trysquare.errors import Refusal
from trysquare.process.supervisor import Finished
from trysquare.providers.signs import Sign, wait_asked
from trysquare.scenario.arm import CONTEXT, PROMPT, SCRIPTED, SKILLS, SYSTEM, Arm, Blob
from trysquare.scenario.file_tree import FileTree

# MERGED The files of a repository that configure Codex.


CONTEXT_NAMES = ("AGENTS.override.md", "AGENTS.md")
_SETTINGS = ".codex/config.toml"


def _named_in_settings(tree: FileTree) -> Iterator[str]:
    settings = settings_in(tree, _SETTINGS)
    yield from texts_at(settings, "project_doc_fallback_filenames")
    for path in texts_at(
        settings, "model_instructions_file", "experimental_compact_prompt_file", "config_file"
    ):
        yield posixpath.join(".codex", path)


def _overridden(tree: FileTree) -> set[str]:
    """Codex loads only the root's context, but its instructions send the model to read those below."""
    return {name for name in all_but_the_first(tree, CONTEXT_NAMES) if "/" not in name}


FILES = ConfigFiles(
    patterns=(*CONTEXT_NAMES, ".codex", "**/.agents/skills"),
    context=tuple(f"/{name}" for name in CONTEXT_NAMES),
    dormant=("**/.agents/skills", "**/.codex/skills"),
    referred_to=_named_in_settings,
    passed_over=_overridden,
    hook_files=(_SETTINGS, ".codex/hooks.json"),
    servers_file=_SETTINGS,
    servers=lambda tree: servers_in(settings_in(tree, _SETTINGS).get("mcp_servers")),
)


# MERGED What Codex prints and leaves out of its session file: retries, and a change of model.


_REROUTED = re.compile(r"model rerouted: \S+ -> (\S+)")
_FROM_THE_MODEL = ("agent_message", "reasoning", "file_change")


def notices(stdout: Path) -> tuple[str, list[dict[str, Any]]]:
    """The id of the main thread, and the records to add to its session."""
    thread, failing = "", None
    found: list[dict[str, Any]] = []
    for event in _events(stdout):
        kind, item = event.get("type"), event.get("item") or {}
        if kind == "thread.started":
            thread = thread or str(event["thread_id"])
        elif kind == "error":
            failing = str(event.get("message"))
            if failing.startswith("Reconnecting"):
                found.append({"type": "retry", "message": failing})
        elif item.get("type") == "error" and (rerouted := _REROUTED.match(str(item.get("message")))):
            found.append({"type": "rerouted", "model": rerouted[1]})
        # A command that ends meanwhile says nothing of the provider.
        elif kind in ("item.started", "turn.completed") or item.get("type") in _FROM_THE_MODEL:
            failing = None
    return thread, [*found, *([{"type": "failing", "message": failing}] if failing else [])]


def sign_in(event: dict[str, Any]) -> Sign | None:
    """Codex prints only its retries and whole items. The rest is in the proxy's journal."""
    if event["type"] == "error" and event["message"].startswith("Reconnecting"):
        return Sign("failed", event["message"], wait_asked(event["message"]))
    return None


def _events(stdout: Path) -> Iterator[dict[str, Any]]:
    """Whatever else is printed there is passed over, since it must not cost a paid run."""
    with stdout.open("rb") as file:
        for line in iter(lambda: file.readline(limits.LINE), b""):
            with suppress(ValueError, RecursionError):
                if isinstance(event := json.loads(line), dict):
                    yield event


PACKAGE = "@openai/codex"
_SESSIONS = "agent/sessions/**/*.jsonl"


class Codex:
    default_version = "0.177.3"
    steering: tuple[str, ...] = ("CODEX_", "OPENAI_", "OTEL_")
    context_files: tuple[str, ...] = CONTEXT_NAMES
    config_files = FILES
    wording = Wording(
        skill_list=r"^### Skill roots\n[\s\S]*?(?=^</skills_instructions>)",
        skill=r"^- (\S+): .*?(?=\(file: )",
    )
    exporter: Exporter | None = None

    def check_arm(self, arm: Arm) -> None:
        if arm.settings.extensions or arm.settings.subagents:
            raise Refusal(
                "codex takes no extension and no subagent from [harness]: those are written for pi. "
                "Remove it from this cell's `harness`."
            )

    def injects(self, arm: Arm) -> dict[str, Blob | None]:
        context = (
            {"AGENTS.override.md": None, "AGENTS.md": arm.files[CONTEXT]} if CONTEXT in arm.files else {}
        )
        return {**context, **{f".agents/{SKILLS}{name}": blob for name, blob in arm.under(SKILLS).items()}}

    def locate(self, version: str | None) -> Program:
        return native_program(PACKAGE, version or self.default_version, "vendor/*/*/codex")

    def probe(self, call: Call, start: Start) -> None:
        """Codex sends any thinking level as typed, but its catalogue tells those of the models it knows."""
        rehearse(self, call, start)
        settings = call.arm.settings
        argv = [*call.program.argv, "debug", "models", "--bundled"]
        listed = start(replace(self.invoke(call), argv=argv, stdin=b""))
        if (levels := _levels(listed, settings.model)) and _effort(settings.thinking) not in levels:
            raise Refusal(
                f'codex has no thinking level "{settings.thinking}" for {settings.model}. '
                f"It has: {', '.join(levels)}."
            )

    def invoke(self, call: Call) -> Invocation:
        arm, home = call.arm, call.scratch / "agent"
        home.mkdir(exist_ok=True)
        access = _scripted(call.endpoint) if call.endpoint else login.access_to(arm.settings.provider)
        gateway = None
        if call.is_closed and not call.endpoint:
            access = login.routed(call, access)
        elif not call.endpoint:
            access, gateway = login.through_a_gateway(call, access)
        config = access.config | {
            "projects": {str(call.tree.resolve()): {"trust_level": "trusted"}},
            "skills": {"config": [{"path": path, "enabled": False} for path in _other_skills(call)]},
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            # These would bring in what the operator's account has connected.
            "features": {"apps": False, "plugins": False},
        }
        (home / "config.toml").write_text(tomli_w.dumps(config), "utf-8")
        # Given by flag, these settings outrank the repository's own, which could otherwise undo the cell.
        settings: dict[str, object] = {
            "model_provider": SCRIPTED if call.endpoint else arm.settings.provider,
            "model_reasoning_effort": _effort(arm.settings.thinking),
            # By default a context is silently cut at 32 KiB.
            "project_doc_max_bytes": limits.INPUT if arm.loads_context else 0,
            # A login shell would run the operator's profile, and lose the PATH that the other agents get.
            "allow_login_shell": False,
        }
        if call.is_closed:
            settings["web_search"] = "disabled"
        if SYSTEM in arm.files:
            arm.files[SYSTEM].write(call.scratch / SYSTEM)
            settings["model_instructions_file"] = str(call.scratch / SYSTEM)
        flags = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())
        argv = [
            *call.program.argv,
            *("exec", "--json", "--dangerously-bypass-approvals-and-sandbox", "--skip-git-repo-check"),
            # Codex skips a hook until a person has approved it, which a private home never records.
            *(["--dangerously-bypass-hook-trust"] if _has_hooks(call.tree) else []),
            *(word for flag in flags for word in ("-c", flag)),
            *("--model", arm.settings.model, "-"),
        ]
        env = access.env | {"CODEX_HOME": str(home)}
        authorities = logins.files_named(login.AUTHORITIES, env)
        invocation = Invocation(
            argv,
            arm.files[PROMPT].data,
            env,
            access.variables,
            readable=authorities,
            routes=access.routes,
            sign_in=sign_in,
            # No setting makes Codex retry a 429 that has no retry-after, or tell what the provider said.
            proxy_waits=True,
            gateway=gateway,
        )
        if not access.login:
            return invocation
        renew_if_due(call, access, access.login)
        # Codex writes a renewed login at the link's target.
        folder, invocation = lend_login(call, access.login, invocation)
        (home / "auth.json").symlink_to(folder / access.login.name)
        return invocation

    def session(self, call: Call, finished: Finished) -> Path | None:
        """Its own file, with those of its subagents, then what it only printed."""
        hand_back()
        thread, printed = notices(finished.stdout)
        files = own_files(call, _SESSIONS)
        if not (main := next((path for path in files if thread and path.stem.endswith(thread)), None)):
            return None
        return assemble(call, main, [path for path in files if path != main], last=printed)

    def last_event(self, call: Call) -> Message | ToolUse | None:
        return last_in_session(call, _SESSIONS, read)

    def credentials(self, provider: str) -> list[str]:
        return list(login.credentials(provider))

    def secrets(self) -> Iterable[str]:
        return login.secrets()

    def accounts(self) -> Iterable[str]:
        return login.account()


def _effort(thinking: str) -> str:
    return "none" if thinking == "off" else thinking


def _has_hooks(tree: Path) -> bool:
    config = tree / ".codex/config.toml"
    return (tree / ".codex/hooks.json").is_file() or (config.is_file() and b"hooks" in config.read_bytes())


def _scripted(endpoint: str) -> login.CodexAccess:
    """A scripted failure comes again at every try, so there are no retries."""
    table = {
        "name": SCRIPTED,
        "base_url": f"{endpoint}/v1",
        "request_max_retries": 0,
        "stream_max_retries": 0,
    }
    return login.CodexAccess({"model_providers": {SCRIPTED: table}})


def _levels(catalogue: Finished, model: str) -> list[str]:
    with suppress(ValueError, LookupError, TypeError):
        known = {each["slug"]: each for each in json.loads(catalogue.stdout.read_bytes())["models"]}
        return [level["effort"] for level in known[model]["supported_reasoning_levels"]]
    return []


def _other_skills(call: Call) -> Iterator[str]:
    """Codex has no switch for the skills of the operator and of the repository, so each is named."""
    own = {call.tree / ".agents" / name for name in call.arm.files if name.startswith(SKILLS)}
    seen = {os.path.realpath(path.parent) for path in own if path.name == "SKILL.md"}
    in_the_tree = () if call.arm.settings.agent_files else (call.tree / ".agents", call.tree / ".codex")
    for root in (Path.home() / ".agents", Path("/etc/codex"), *in_the_tree):
        for folder, below, files in os.walk(root / "skills", followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                below.clear()
            elif "SKILL.md" in files:
                yield os.path.realpath(os.path.join(folder, "SKILL.md"))
            seen.add(real)


AGENT: Agent = Codex()
