"""The programs that an arm's set-up names: in `setup`, the tests, hooks, MCP servers and instructions."""

import os
import re
import shlex
from collections.abc import Iterator

from trysquare.agents.config_files import settings_in, texts_at
from trysquare.agents.registry import AGENTS
from trysquare.assay.shell import simple_commands
from trysquare.experiment.planning.arm_files import ArmFiles
from trysquare.scenario.arm import CONTEXT, SETUP, SYSTEM, Arm
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.task import Task
from trysquare.scenario.test_paths import matches_any

BY_SETUP = "setup"
_BLOCK = re.compile(r"^[ \t]*(```+|~~~+)[ \t]*(\w*).*\n((?:.*\n)*?)[ \t]*\1", re.MULTILINE)
_SHELL_LANGUAGES = ("", "sh", "bash", "zsh", "shell", "console", "text")
_SPAN = re.compile(r"`([^`\n]+)`")
_INDENTED = re.compile(r"^(?: {4}|\t)(\S.*)", re.MULTILINE)
_PROMPT_SIGN = re.compile(r"^[ \t]*[$%>] ", re.MULTILINE)
_PROGRAM = re.compile(r"\w[\w.+-]*|/[\w./+@-]+")
_HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/)")
_TREE = re.compile(r"^\$\{?CLAUDE_PROJECT_DIR\}?/")
_WRAPPERS = ("timeout", "nice", "nohup", "exec", "xargs")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_ENV_SHEBANG = re.compile(r"#! *\S*/env +(?:-S +)?(\w[\w.-]*)")
_RUN_BY_NODE = {"npm", "npx", "pnpm", "yarn", "corepack", "vitest", "jest", "mocha", "tsc", "tsx", "eslint"}


def named_programs(arm: Arm, task: Task, files: ArmFiles | None) -> Iterator[tuple[str, str]]:
    """Each program, after what names it. Without `files`, only what the scenario itself holds is read."""
    tree = files.of(arm) if files else FileTree.of({})
    lines = [("the tests", shlex.join(words)) for words in (*task.prepare, task.test_command)]
    for name in (CONTEXT, SYSTEM):
        if name in arm.files:
            text = arm.files[name].data.decode(errors="replace")
            lines += [(f"the {name.removesuffix('.md')} of {arm.cell}", line) for line in _quoted(text)]
    if files:
        lines += [(f"the MCP server {each.name}", shlex.join(each.command)) for each in files.servers(arm)]
        lines += _in_agent_files(arm, tree)
    for origin, line in lines:
        yield from ((origin, program) for program in _programs(line, tree))
    if arm.has_setup:
        script = arm.files[SETUP].data.decode(errors="replace")
        yield from ((BY_SETUP, program) for program in _in_script(script))


def _in_agent_files(arm: Arm, tree: FileTree) -> Iterator[tuple[str, str]]:
    """The command lines in those that the agent loads, each after its file."""
    files = AGENTS[arm.settings.agent].config_files
    for name in files.hook_files:
        for line in texts_at(settings_in(tree, name).get("hooks"), "command"):
            yield f"a hook in {name}", line
    documents = {name for name in tree.names if name.lower().endswith(".md")}
    loaded = {name for name in documents if matches_any(name, files.patterns)} - set(files.passed_over(tree))
    if arm.loads_context:
        loaded |= documents.intersection(files.referred_to(tree))
    else:
        loaded = {name for name in loaded if not matches_any(name, files.context)}
    if not arm.settings.agent_files:
        bricks = AGENTS[arm.settings.agent].injects(arm)
        loaded = {name for name in loaded if name in bricks or not matches_any(name, files.dormant)}
    for name in sorted(loaded):
        yield from ((name, line) for line in _quoted(tree.text(name)))


def _quoted(markdown: str) -> Iterator[str]:
    """The lines of its code that may be commands."""
    markdown = markdown.replace("\r\n", "\n")
    for _, language, code in _BLOCK.findall(markdown):
        if language.lower() in _SHELL_LANGUAGES:
            yield from _PROMPT_SIGN.sub("", code).splitlines()
    prose = _BLOCK.sub("", markdown)
    for code in (*_SPAN.findall(prose), *_INDENTED.findall(prose)):
        yield _PROMPT_SIGN.sub("", code)


def _programs(line: str, tree: FileTree) -> Iterator[str]:
    """Those that a line starts, and those of the tree's shell scripts that it starts."""
    for command in simple_commands(line):
        words = [command.name, *command.arguments]
        while words and (words[0] in _WRAPPERS or re.fullmatch(r"-.*|[\d.]+[smh]?", words[0])):
            del words[0]
        if not words:
            continue
        program = _HOME.sub(os.path.expanduser("~"), words[0])
        if _PROGRAM.fullmatch(program):
            yield program
        if os.path.basename(program) in _RUN_BY_NODE or "node_modules/.bin/" in program:
            yield "node"
        if program in ("sh", "bash") and words[1:]:
            yield from _programs(tree.text(_TREE.sub("", words[1])), FileTree.of({}))
        elif "/" in program:
            yield from _in_script(tree.text(_TREE.sub("", program)))


def _in_script(script: str) -> Iterator[str]:
    if _SHELL_SCRIPT.match(script):
        yield from _programs(script, FileTree.of({}))
    elif shebang := _ENV_SHEBANG.match(script):
        yield shebang[1]
