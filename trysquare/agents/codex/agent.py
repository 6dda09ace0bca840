"""Starting Codex so that only the cell decides what it is given."""

import json
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from trysquare import limits
from trysquare.agents.codex import login
from trysquare.agents.codex.login import renew_if_due
from trysquare.agents.codex.session import CAP_REACHED, FORMAT
from trysquare.agents.config_files import ConfigFiles, all_but_the_first, servers_in, settings_in, texts_at
from trysquare.agents.install import latest_version, native_program
from trysquare.agents.logins import files_named, hand_back, lend_login
from trysquare.agents.protocol import Call, Exporter, Invocation, Program, Start, Wording
from trysquare.agents.rehearsal import rehearse
from trysquare.agents.session_files import assemble, json_objects, last_in_session, own_files
from trysquare.agents.transcript import Message, ToolUse
from trysquare.agents.turn_cap import TurnCap
from trysquare.errors import Refusal
from trysquare.process.supervisor import Finished
from trysquare.providers.signs import Sign, wait_asked
from trysquare.scenario.arm import CONTEXT, PROMPT, SCRIPTED, SKILLS, SYSTEM, Arm, Blob
from trysquare.scenario.file_tree import FileTree

CONTEXT_NAMES = ("AGENTS.override.md", "AGENTS.md")
_SETTINGS = ".codex/config.toml"

_REROUTED = re.compile(r"model rerouted: \S+ -> (\S+)")
_FROM_THE_MODEL = ("agent_message", "reasoning", "file_change")
PACKAGE = "@openai/codex"
_SESSIONS = "agent/sessions/**/*.jsonl"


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


def _printed_records(stdout: Path) -> tuple[str, list[dict[str, Any]]]:
    """Gives the id of the main thread, and records for what Codex prints and leaves out of its session file.

    Those are its retries, a change of model, and the error that it ends on.
    """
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
    if failing:
        found.append({"type": "failing", "message": failing})
    return thread, found


def read_sign(event: dict[str, Any]) -> Sign | None:
    """Codex prints only its retries and whole items. The rest is in the proxy's journal."""
    if event["type"] == "error" and event["message"].startswith("Reconnecting"):
        return Sign("failed", event["message"], wait_asked(event["message"]))
    return None


def _events(stdout: Path) -> Iterator[dict[str, Any]]:
    """Whatever else is printed there is passed over, since it must not cost a paid run."""
    with stdout.open("rb") as file:
        yield from json_objects(iter(lambda: file.readline(limits.LINE), b""))


class Codex:
    default_version = "0.177.3"
    steering: tuple[str, ...] = ("CODEX_", "OPENAI_", "OTEL_")
    context_files: tuple[str, ...] = CONTEXT_NAMES
    config_files = FILES
    wording = Wording(
        skill_list=r"^### Skill roots\n[\s\S]*?(?=^</skills_instructions>)",
        skill=r"^- (\S+): .*?(?=\(file: )",
    )
    session_format = FORMAT
    exporter: Exporter | None = None

    def check_arm(self, arm: Arm) -> None:
        if arm.settings.extensions or arm.settings.subagents:
            raise Refusal(
                "codex takes no extension and no subagent from [harness]: those are written for pi. "
                "Remove it from this cell's `harness`."
            )

    def injects(self, arm: Arm) -> dict[str, Blob | None]:
        files: dict[str, Blob | None] = {}
        if CONTEXT in arm.files:
            files = {"AGENTS.override.md": None, "AGENTS.md": arm.files[CONTEXT]}
        for name, blob in arm.under(SKILLS).items():
            files[f".agents/{SKILLS}{name}"] = blob
        return files

    def latest_version(self) -> str:
        return latest_version(PACKAGE)

    def locate(self, version: str | None) -> Program:
        return native_program(PACKAGE, version or self.default_version, "vendor/*/*/codex")

    def locate_for(self, platform: str, version: str) -> Program:
        return native_program(PACKAGE, version, "vendor/*/*/codex", platform)

    def probe(self, call: Call, start: Start) -> None:
        """Codex sends any thinking level as typed, but its catalogue tells those of the models it knows."""
        rehearse(self, call, start)
        settings = call.arm.settings
        if settings.max_turns and not TurnCap(call.scratch, settings.max_turns).turns:
            raise Refusal(
                f"codex {call.program.version} does not run the hook that keeps it to protocol.max_turns. "
                f'Set agent.version to "{self.default_version}", and let your managed settings allow hooks.'
            )
        argv = [*call.program.argv, "debug", "models", "--bundled"]
        listed = start(replace(self.invoke(call), argv=argv, stdin=b""))
        levels = _levels(listed, settings.model)
        if levels and _effort(settings.thinking) not in levels:
            raise Refusal(
                f'codex has no thinking level "{settings.thinking}" for {settings.model}. '
                f"It has: {', '.join(levels)}."
            )

    def invoke(self, call: Call) -> Invocation:
        home = call.scratch / "agent"
        home.mkdir(exist_ok=True)
        gateway = None
        if call.endpoint:
            access = _scripted(call.endpoint)
        elif call.is_closed:
            access = login.routed(call, login.access_to(call.arm.settings.provider))
        else:
            access, gateway = login.through_a_gateway(call, login.access_to(call.arm.settings.provider))
        config = access.config | {
            "projects": {str(call.tree.resolve()): {"trust_level": "trusted"}},
            "skills": {"config": [{"path": path, "enabled": False} for path in _other_skills(call)]},
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            # These would bring in what the operator's account has connected.
            "features": {"apps": False, "plugins": False},
        }
        (home / "config.toml").write_text(tomli_w.dumps(config), "utf-8")
        if SYSTEM in call.arm.files:
            call.arm.files[SYSTEM].write(call.scratch / SYSTEM)
        env = access.env | {"CODEX_HOME": str(home)}
        invocation = Invocation(
            _command(call),
            call.arm.files[PROMPT].data,
            env,
            access.variables,
            readable=files_named(login.AUTHORITIES, env),
            routes=access.routes,
            sign_in=read_sign,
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

    def resume(self, call: Call, first: Sequence[str], turns_left: int | None) -> list[str]:
        """The hook that caps its turns keeps its count from one start to the next."""
        thread, _ = _printed_records(call.logs / "stdout")
        return [*first[:-1], "resume", thread, "-"]

    def session(self, call: Call, finished: Finished) -> Path | None:
        """Joins its own file with those of its subagents, then adds what it only printed."""
        hand_back()
        thread, printed = _printed_records(finished.stdout)
        if TurnCap(call.scratch, call.arm.settings.max_turns).has_ended_the_run:
            printed.append({"type": CAP_REACHED})
        files = own_files(call, _SESSIONS)
        for path in files:
            if thread and path.stem.endswith(thread):
                return assemble(call, path, files, last=printed)
        return None

    def last_event(self, call: Call) -> Message | ToolUse | None:
        return last_in_session(call, _SESSIONS, FORMAT)

    def credentials(self, provider: str) -> list[str]:
        return list(login.credentials(provider))

    def secrets(self) -> Iterable[str]:
        return login.secrets()

    def accounts(self) -> Iterable[str]:
        return login.account()


def _command(call: Call) -> list[str]:
    arm = call.arm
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
        settings["model_instructions_file"] = str(call.scratch / SYSTEM)

    argv = [*call.program.argv, "exec", "--json"]
    argv += ["--dangerously-bypass-approvals-and-sandbox", "--skip-git-repo-check"]
    if arm.settings.max_turns:
        argv += _cap_flags(call)
    if arm.settings.max_turns or _has_hooks(call.tree):
        # Codex skips a hook until a person has approved it, which a private home never records.
        argv.append("--dangerously-bypass-hook-trust")
    for key, value in settings.items():
        argv += ["-c", f"{key}={json.dumps(value, ensure_ascii=False)}"]
    return [*argv, "--model", arm.settings.model, "-"]


def _cap_flags(call: Call) -> list[str]:
    """Installs the hook that caps the turns, and gives the flags that add it to the repository's own hooks."""
    command = json.dumps(
        TurnCap(call.scratch, call.arm.settings.max_turns).install(call.python), ensure_ascii=False
    )
    hooks = f'[{{ hooks = [{{ type = "command", command = {command} }}] }}]'
    return ["-c", "features.hooks=true", "-c", f"hooks.PreModelRequest={hooks}"]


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
    seen = set()
    for name in call.arm.under(SKILLS):
        given = call.tree / ".agents" / SKILLS / name
        if given.name == "SKILL.md":
            seen.add(os.path.realpath(given.parent))
    roots = [Path.home() / ".agents", Path("/etc/codex")]
    if not call.arm.settings.agent_files:
        roots += [call.tree / ".agents", call.tree / ".codex"]
    for root in roots:
        for folder, below, files in os.walk(root / "skills", followlinks=True):
            real = os.path.realpath(folder)
            if real in seen:
                below.clear()
            elif "SKILL.md" in files:
                yield os.path.realpath(os.path.join(folder, "SKILL.md"))
            seen.add(real)
