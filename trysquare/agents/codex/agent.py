"""Starting Codex so that only the cell decides what it is given."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import tomli_w

from trysquare import limits
from trysquare.agents import network
from trysquare.agents.assemble import assemble, own_files
from trysquare.agents.codex import login, route
from trysquare.agents.codex.files import CONTEXT_NAMES, FILES
from trysquare.agents.codex.renewal import renew_if_due
from trysquare.agents.codex.session import read
from trysquare.agents.codex.stream import notices, sign_in
from trysquare.agents.live import last_in_session
from trysquare.agents.native import native_program
from trysquare.agents.protocol import Agent, Call, Exporter, Invocation, Program, Start
from trysquare.agents.rehearsal import rehearse
from trysquare.agents.relay import hand_back, lend_login
from trysquare.agents.transcript import Message, ToolUse
from trysquare.agents.wording import Wording
from trysquare.errors import Refusal
from trysquare.process.supervisor import Finished
from trysquare.scenario.arm import CONTEXT, PROMPT, SCRIPTED, SKILLS, SYSTEM, Arm, Blob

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
            access = route.routed(call, access)
        elif not call.endpoint:
            access, gateway = route.through_a_gateway(call, access)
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
        authorities = network.files_named(login.AUTHORITIES, env)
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
