"""Starting Claude Code so that only the cell decides what it is given."""

import json
import os
import posixpath
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from trysquare.agents.claude import login
from trysquare.agents.claude.session import BUDGETS, FORMAT, HEADER
from trysquare.agents.config_files import ConfigFiles, McpServer, servers_in, settings_in
from trysquare.agents.install import latest_version, native_program
from trysquare.agents.logins import hand_back
from trysquare.agents.protocol import Call, Exporter, Invocation, Program, Start, Wording
from trysquare.agents.rehearsal import rehearse
from trysquare.agents.session_files import assemble, end_of_session, last_in_session, own_files
from trysquare.agents.transcript import Message, ToolUse
from trysquare.agents.turn_cap import TurnCap
from trysquare.errors import Refusal
from trysquare.globs import matches_any
from trysquare.process.supervisor import Finished
from trysquare.providers.signs import Sign
from trysquare.scenario.arm import CONTEXT, PROMPT, SCRIPTED, SKILLS, SYSTEM, Arm, Blob
from trysquare.scenario.file_tree import FileTree

CONTEXT_NAMES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")
_CONTEXT = (*CONTEXT_NAMES, "**/.claude/rules")
_SETTINGS, _SERVERS = ".claude/settings.json", ".mcp.json"
_CODE = re.compile(r"(`+).*?\1", re.DOTALL)
_IMPORT = re.compile(r"(?:^|(?<=\s))[*_]*@((?:\\ |[^\s\\#*])+)")

PACKAGE = "@anthropic-ai/claude-code"
_SESSIONS = "agent/projects/**/*.jsonl"
_AROUND_A_TURN = ("UserPromptSubmit", "PostToolBatch", "Stop")
_CAP_REACHED = {"type": "attachment", "attachment": {"type": "max_turns_reached"}}
"""What Claude Code records when its own cap ends a session."""
_DEFAULT_SILENCE = 600
"""The seconds that Claude Code itself allows a silent stream."""


def _imports_in(text: str) -> list[str]:
    """The paths that a context file brings in with `@path`, as written."""
    prose = _CODE.sub("", text)
    return [name.replace("\\ ", " ").replace("\0", "") for name in _IMPORT.findall(prose)]


def _context_files(tree: FileTree) -> set[str]:
    return {name for name in tree.names if matches_any(name, _CONTEXT)}


def _imported(tree: FileTree) -> set[str]:
    """The paths that any context file imports, at any depth."""
    seen = set(tree.reached_from(_context_files(tree)))
    unread = list(seen - tree.links)
    imported = set()
    while unread:
        file = unread.pop()
        for name in _imports_in(tree.text(file)):
            path = posixpath.normpath(posixpath.join(posixpath.dirname(file), name))
            imported.add(path)
            target = tree.follow(path).end
            if target and target not in seen:
                seen.add(target)
                unread.append(target)
    return imported


def _unloaded_agents_md(tree: FileTree) -> set[str]:
    """Claude Code falls back on AGENTS.md only in a project that has no CLAUDE.md."""
    if tree.names.isdisjoint(("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")):
        return set()
    agents_md = {name for name in tree.names if posixpath.basename(name) == "AGENTS.md"}
    loaded = _context_files(tree) - agents_md
    for path in _imported(tree):
        if tree.follow(path).end in tree.names:
            loaded.add(path)
    return agents_md - tree.reached_from(loaded)


def _servers(tree: FileTree) -> list[McpServer]:
    return servers_in(settings_in(tree, _SERVERS).get("mcpServers"), settings_in(tree, _SETTINGS).get("env"))


FILES = ConfigFiles(
    patterns=(*CONTEXT_NAMES, ".claude", "/.mcp.json"),
    context=_CONTEXT,
    dormant=("**/.claude/skills", "**/.claude/commands"),
    personal=(
        "CLAUDE.local.md",
        "settings.local.json",
        "**/.claude/agent-memory-local",
        "**/.claude/worktrees",
    ),
    referred_to=_imported,
    passed_over=_unloaded_agents_md,
    hook_files=(_SETTINGS,),
    servers_file=_SERVERS,
    servers=_servers,
)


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

    def latest_version(self) -> str:
        return latest_version(PACKAGE)

    def locate(self, version: str | None) -> Program:
        return native_program(PACKAGE, version or self.default_version, "claude")

    def locate_for(self, platform: str, version: str) -> Program:
        return native_program(PACKAGE, version, "claude", platform)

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
            "claudeMdExcludes": list(_other_contexts(call)),
            "skillOverrides": dict.fromkeys(_other_skills(call), "off"),
        }
        if call.is_closed:
            # Search runs at the provider. A fetch runs here, after asking the provider about its host.
            settings |= {"permissions": {"deny": ["WebSearch"]}, "skipWebFetchPreflight": True}
        if arm.settings.max_turns:
            hook = {
                "type": "command",
                "command": TurnCap(call.scratch, arm.settings.max_turns).install(call.python),
            }
            settings["hooks"] = {event: [{"hooks": [hook]}] for event in _AROUND_A_TURN}
        (call.scratch / "settings.json").write_text(json.dumps(settings))
        argv = [
            *("-p", "--output-format", "stream-json", "--verbose", "--dangerously-skip-permissions"),
            "--include-partial-messages",  # They tell a stalled reply from a long one.
            *("--model", arm.settings.model, "--session-id", _session_id(call)),
            *("--settings", str(call.scratch / "settings.json"), "--strict-mcp-config"),
        ]
        if arm.settings.max_turns:
            # This cap holds where hooks are turned off, and against a hook that says to go on.
            argv += ["--max-turns", str(arm.settings.max_turns)]
        servers = call.tree / ".mcp.json"
        if servers.is_file():
            argv += ["--mcp-config", str(servers)]
        if SYSTEM in arm.files:
            arm.files[SYSTEM].write(call.scratch / SYSTEM)
            argv += ["--system-prompt-file", str(call.scratch / SYSTEM)]
        invocation = _invocation(call, argv, arm.files[PROMPT].data)
        return replace(invocation, sign_in=partial(read_sign, call))

    def resume(self, call: Call, first: Sequence[str], turns_left: int | None) -> list[str]:
        argv = list(first)
        argv[argv.index("--session-id")] = "--resume"
        if turns_left:
            argv[argv.index("--max-turns") + 1] = str(turns_left)
        return argv

    def session(self, call: Call, finished: Finished) -> Path | None:
        """Joins its own file with those of its subagents and of any session that it started."""
        hand_back()
        is_capped = TurnCap(call.scratch, call.arm.settings.max_turns).has_ended_the_run
        last = [_CAP_REACHED] if is_capped else []
        files = own_files(call, _SESSIONS)
        for path in files:
            if path.stem == _session_id(call):
                return assemble(call, path, files, first=[{"type": HEADER}], last=last)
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


def _other_contexts(call: Call) -> Iterator[str]:
    """Yields patterns for the context files that Claude Code must be told to leave out.

    They are those above the tree, such as ~/.claude, and those beside an injected context.
    """
    tree = call.tree.resolve()
    for folder in tree.parents:
        for name in ("*.md", ".claude/CLAUDE.md", ".claude/rules/**"):
            yield f"{_literal(folder)}/{name}"
    stands_alone = CONTEXT in call.arm.files and not call.arm.settings.agent_files
    context = tree / "CLAUDE.md"
    if stands_alone and context.is_file():
        # An exclusion also stops an import, so each file is named, and those that are imported are spared.
        wanted = _with_imports(context, tree)
        for path in _contexts(tree):
            if _real(path) not in wanted:
                yield _literal(path)


def _other_skills(call: Call) -> list[str]:
    """The repository's own skills and commands, which a cell gets only as a brick or as `agent_files`.

    Those of a subfolder load when the agent works there, as `subfolder:name` if the name is taken.
    """
    if call.arm.settings.agent_files:
        return []
    names = set()
    for folder, below, _ in _walk(call.tree):
        if ".claude" not in below:
            continue
        for name in _skills(folder / ".claude"):
            names.add(name)
            if folder != call.tree:
                names.add(f"{folder.relative_to(call.tree)}:{name}")
    given = {name.partition("/")[0] for name in call.arm.under(SKILLS)}
    return sorted(names - given)


def _skills(folder: Path) -> Iterator[str]:
    for path in folder.glob("skills/*"):
        yield path.name
    for path in folder.glob("commands/**/*.md"):
        yield ":".join(path.relative_to(folder / "commands").with_suffix("").parts)


def _contexts(tree: Path) -> Iterator[Path]:
    for folder, below, files in _walk(tree):
        for name in CONTEXT_NAMES:
            if name in files:
                yield folder / name
        if ".claude" in below:
            yield from _rules(folder / ".claude")


def _rules(folder: Path) -> Iterator[Path]:
    """Rules are often links to shared ones, which Claude Code knows by their real paths."""
    seen = set()
    for parent, below, files in os.walk(folder / "rules", followlinks=True):
        real = _real(Path(parent))
        if real in seen:
            below.clear()
        seen.add(real)
        for name in files:
            if name.endswith(".md"):
                path = Path(parent, name)
                yield from {path, _real(path)}


def _with_imports(context: Path, tree: Path) -> set[Path]:
    """The file, and those of the tree that it brings in with `@path`, at any depth."""
    found, unread = {context}, [context]
    while unread:
        file = unread.pop()
        for name in _imports_in(file.read_text("utf-8", "replace")):
            path = _real(file.parent / name)
            if path not in found and path.is_relative_to(tree) and os.path.isfile(path):
                found.add(path)
                unread.append(path)
    return found


def _walk(tree: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    for folder, below, files in os.walk(tree):
        if ".git" in below:
            below.remove(".git")
        yield Path(folder), below, files


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _literal(path: Path) -> str:
    return re.sub(r"([][*?(){}!+@|])", r"[\1]", str(path).rstrip("/"))
