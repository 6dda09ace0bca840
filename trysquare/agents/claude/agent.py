"""Starting Claude Code so that only the cell decides what it is given."""

import json
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from trysquare.agents.claude import login
from trysquare.agents.claude.files import CONTEXT_NAMES, FILES, other_contexts, other_skills
from trysquare.agents.claude.session import BUDGETS, FORMAT, HEADER
from trysquare.agents.install import native_program
from trysquare.agents.logins import hand_back
from trysquare.agents.protocol import Call, Exporter, Invocation, Program, Start, Wording
from trysquare.agents.rehearsal import rehearse
from trysquare.agents.session_files import assemble, end_of_session, last_in_session, own_files
from trysquare.agents.transcript import Message, ToolUse
from trysquare.errors import Refusal
from trysquare.process.supervisor import Finished
from trysquare.providers.signs import Sign
from trysquare.scenario.arm import CONTEXT, PROMPT, SCRIPTED, SKILLS, SYSTEM, Arm, Blob

PACKAGE = "@anthropic-ai/claude-code"
_SESSIONS = "agent/projects/**/*.jsonl"
_DEFAULT_SILENCE = 600
"""The seconds that Claude Code itself allows a silent stream."""


def read_sign(call: Call, event: dict[str, Any]) -> Sign | None:
    """What a line that Claude Code prints while it runs tells of its provider."""
    kind = event.get("subtype") if event["type"] == "system" else event["type"]
    if kind == "api_retry":
        error = f"{event['error_status']} {event['error']}"
        # A retry is printed without the provider's words, which the session has.
        with suppress(OSError, Refusal):
            error = end_of_session(call, _SESSIONS, FORMAT).error or error
        return Sign("failed", error, event["retry_delay_ms"] / 1000)
    if kind == "status":
        return Sign("open" if event["status"] == "requesting" else "closed")
    if kind == "stream_event":
        step = event["event"]["type"]
        if step == "message_delta":
            return Sign("answered")
        # A reply that Claude Code abandons has a `message_stop` too.
        if step in ("message_stop", "ping"):
            return None
        content = event["event"].get("content_block") or event["event"].get("delta") or {}
        return Sign("thinking" if "thinking" in content.get("type", "") else "open")
    # A subagent's replies are printed only once they are whole.
    if kind == "assistant" and event.get("parent_tool_use_id"):
        return Sign("answered")
    return Sign("closed") if kind == "result" else None


class ClaudeCode:
    default_version = "2.1.358"
    steering: tuple[str, ...] = (
        *("CLAUDE", "ANTHROPIC_", "OTEL_", "MCP_", "DISABLE_", "ENABLE_", "API_TIMEOUT_MS", "FALLBACK_FOR_"),
        *("MAX_THINKING_", "MAX_MCP_", "MAX_STRUCTURED_", "BASH_DEFAULT_", "BASH_MAX_", "TASK_MAX_"),
        *("SLASH_COMMAND_", "FORCE_PROMPT_", "USE_BUILTIN_"),
    )
    context_files: tuple[str, ...] = CONTEXT_NAMES
    config_files = FILES
    wording = Wording(
        skill_list=r"^The following skills are available for use with the Skill tool:\n(?:\n(?!</system-reminder>).+)+",
        skill=r"^- (\S+?)(?::\s|$).*(?:\n(?!- ).+)*",
        noise=r"^x-anthropic-billing-header: .*",
    )
    session_format = FORMAT
    exporter: Exporter | None = None

    def check_arm(self, arm: Arm) -> None:
        settings = arm.settings
        if settings.extensions or settings.subagents:
            raise Refusal(
                "claude-code takes no extension and no subagent from [harness]: those are written for pi. "
                "Remove it from this cell's `harness`."
            )
        if settings.provider not in ("anthropic", SCRIPTED):
            raise Refusal(
                f'claude-code has no provider "{settings.provider}". Use "anthropic", with '
                f'ANTHROPIC_BASE_URL for a gateway, or "{SCRIPTED}".'
            )
        if settings.thinking == "minimal":
            raise Refusal('claude-code has no thinking level "minimal". Use "off" or "low".')

    def injects(self, arm: Arm) -> dict[str, Blob | None]:
        files: dict[str, Blob | None] = {}
        if CONTEXT in arm.files:
            files["CLAUDE.md"] = arm.files[CONTEXT]
        for name, blob in arm.under(SKILLS).items():
            files[f".claude/{SKILLS}{name}"] = blob
        return files

    def locate(self, version: str | None) -> Program:
        return native_program(PACKAGE, version or self.default_version, "claude")

    def probe(self, call: Call, start: Start) -> str | None:
        """Claude Code silently changes a thinking level that the model does not have."""
        ran, thinking = rehearse(self, call, start), call.arm.settings.thinking
        if ran.thinking != thinking:
            raise Refusal(
                f'claude-code would run {ran.model} with thinking "{ran.thinking}", not "{thinking}". '
                "Choose a level that the model has."
            )
        if not call.endpoint and start(_invocation(call, ["auth", "status"], b"")).status != 0:
            raise Refusal(
                "claude-code has no key or login. Run `claude auth login`, or set ANTHROPIC_API_KEY."
            )
        return ran.model

    def invoke(self, call: Call) -> Invocation:
        arm = call.arm
        # Given by flag, these settings outrank the repository's own, which could otherwise undo the cell.
        settings = {
            "env": _switches(call),
            "alwaysThinkingEnabled": arm.settings.thinking != "off",
            "claudeMdExcludes": list(other_contexts(call)),
            "skillOverrides": dict.fromkeys(other_skills(call), "off"),
        }
        if call.is_closed:
            # Search runs at the provider. A fetch runs here, after asking the provider about its host.
            settings |= {"permissions": {"deny": ["WebSearch"]}, "skipWebFetchPreflight": True}
        (call.scratch / "settings.json").write_text(json.dumps(settings))
        argv = [
            *("-p", "--output-format", "stream-json", "--verbose", "--dangerously-skip-permissions"),
            "--include-partial-messages",  # They tell a stalled reply from a long one.
            *("--model", arm.settings.model, "--session-id", _session_id(call)),
            *("--settings", str(call.scratch / "settings.json"), "--strict-mcp-config"),
        ]
        servers = call.tree / ".mcp.json"
        if servers.is_file():
            argv += ["--mcp-config", str(servers)]
        if SYSTEM in arm.files:
            arm.files[SYSTEM].write(call.scratch / SYSTEM)
            argv += ["--system-prompt-file", str(call.scratch / SYSTEM)]
        invocation = _invocation(call, argv, arm.files[PROMPT].data)
        return replace(invocation, sign_in=partial(read_sign, call))

    def session(self, call: Call, finished: Finished) -> Path | None:
        """Joins its own file with those of its subagents and of any session that it started."""
        hand_back()
        files = own_files(call, _SESSIONS)
        for path in files:
            if path.stem == _session_id(call):
                return assemble(call, path, files, first=[{"type": HEADER}])
        return None

    def last_event(self, call: Call) -> Message | ToolUse | None:
        return last_in_session(call, _SESSIONS, FORMAT)

    def credentials(self, provider: str) -> list[str]:
        return list(login.credentials())

    def secrets(self) -> Iterable[str]:
        return login.secrets()

    def accounts(self) -> Iterable[str]:
        return login.account()


def _invocation(call: Call, words: list[str], stdin: bytes) -> Invocation:
    home = call.scratch / "agent"
    home.mkdir(exist_ok=True)
    argv = [*call.program.argv, *words]
    # Root may skip permission prompts only with IS_SANDBOX. Everyone gets it, so that runs are alike.
    env = _switches(call) | {"CLAUDE_CONFIG_DIR": str(home), "IS_SANDBOX": "1"}
    if call.endpoint:
        return Invocation(argv, stdin, env | {"ANTHROPIC_CONFIG_DIR": str(home)})
    invocation = Invocation(argv, stdin, env | _retry_settings(call))
    if call.is_closed:
        return login.routed(call, home, invocation)
    return login.lend(call, home, invocation)


def _retry_settings(call: Call) -> dict[str, str]:
    """How it meets a provider in trouble. A repository's own settings outrank these."""
    silence = str(round(1000 * min(call.longest_silence, _DEFAULT_SILENCE)))
    return {
        # Without this it gives up on a rate limit after ten tries, or at once if told to wait over a minute.
        "CLAUDE_CODE_RETRY_WATCHDOG": "1",
        "CLAUDE_CODE_MAX_RETRIES": "10",  # Its usual number for other errors, which the above would raise.
        "CLAUDE_STREAM_IDLE_TIMEOUT_MS": silence,
        "CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS": silence,
        # A stalled request is sent again as a stream, since a reply in one piece would look like another stall.
        "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    }


def _session_id(call: Call) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, str(call.scratch)))


def _switches(call: Call) -> dict[str, str]:
    thinking = call.arm.settings.thinking
    switches = {
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
        "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
        "CLAUDE_CODE_USE_BEDROCK": "",
        "CLAUDE_CODE_USE_VERTEX": "",
        "CLAUDE_CODE_USE_FOUNDRY": "",
        "CLAUDE_CODE_USE_ANTHROPIC_AWS": "",
        "CLAUDE_CODE_TMPDIR": str(call.scratch / "tmp"),
        "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "" if call.arm.loads_context else "1",
        # A model takes either an effort or a budget of tokens, and Claude Code leaves out the other.
        "CLAUDE_CODE_EFFORT_LEVEL": "auto" if thinking == "off" else thinking,
        "MAX_THINKING_TOKENS": str(BUDGETS.get(thinking, BUDGETS["high"])),
    }
    if call.endpoint:
        # A scripted failure comes again at every try, and ten tries take minutes.
        switches |= {
            "ANTHROPIC_BASE_URL": call.endpoint,
            "ANTHROPIC_API_KEY": "none",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        }
    return switches
