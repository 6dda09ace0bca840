"""The plan compares the programs that a set-up names, outside the sandbox and inside."""

import json

import pytest

from tests.lab import write
from tests.sandbox.conftest import printing, put_on_path
from trysquare import limits


@pytest.fixture
def older(sandboxed, home):
    """A config with no `toolchain`, on a machine that has some programs outside /usr."""
    del sandboxed.config["isolation"]["toolchain"]
    write(home / "tools/bin", {"pnpm": printing("10.1.0"), "uv": printing("0.9.0"), "mine": printing("")})
    write(home / "tools/bin", {"make": printing("GNU Make 26.1.0"), "perl": printing("")})
    put_on_path(home / "tools/bin")
    return sandboxed


def warnings(lab):
    return [line for line in lab.run("--dry-run").output.splitlines() if "(named by " in line]


def test_validate_names_each_difference_with_its_fix(older, home):
    older.commit(
        {"AGENTS.md": "Use `pnpm test`, never `nothing`.\n\n```sh\n$ cd app && CI=1 make lint\n```\n"}
    )
    older.write({"setup.sh": "#!/bin/sh\nuv sync\n"})
    older.scenario["task"]["setup"] = "setup.sh"
    older.one_cell(context=True)

    said = older.cli("validate", older.path)

    assert "! pnpm is missing inside the sandbox (named by AGENTS.md)." in said
    assert "! uv is missing inside the sandbox (named by setup)." in said
    assert "! make 26.1 outside, 4." in said
    assert (
        f'Add "{home}/tools" to isolation.bind, with whatever it starts, or simply set toolchain = "path"'
        in said
    )
    assert "nothing is missing" not in said


@pytest.mark.parametrize("fix", ["toolchain", "bind"])
def test_either_fix_ends_the_warning(older, home, fix):
    older.one_cell(context={"text": "Run `pnpm test` and `make`."})
    assert len(warnings(older)) == 2

    older.config["isolation"][fix] = {"toolchain": "path", "bind": [str(home / "tools")]}[fix]

    assert warnings(older) == []


def test_hooks_servers_skills_and_imports_are_read(older):
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": '"$CLAUDE_PROJECT_DIR"/tools/stop.sh'}]}]}
    files = {
        ".claude/settings.json": json.dumps({"hooks": hooks}),
        "tools/stop.sh": "#!/bin/sh\ntimeout 5 pnpm lint\n",
        ".mcp.json": json.dumps({"mcpServers": {"docs": {"command": "mine"}}}),
        ".claude/skills/sync/SKILL.md": "Run:\n\n    uv sync\n",
        "CLAUDE.md": "See @docs/style.md\n",
        "docs/style.md": "Format with `perl tidy.pl`.\r\n",
    }
    older.commit(files)
    older.scenario["agent"] = {"name": "claude-code", "provider": "scripted", "model": "m", "thinking": "off"}
    older.one_cell(agent_files="main")

    said = "\n".join(warnings(older))

    assert "pnpm is missing inside the sandbox (named by a hook in .claude/settings.json)" in said
    assert "mine is missing inside the sandbox (named by the MCP server docs)" in said
    assert "uv is missing inside the sandbox (named by .claude/skills/sync/SKILL.md)" in said
    assert "/usr/bin/perl inside (named by docs/style.md)" in said


def test_a_relative_entry_of_path_is_the_trees_and_not_the_operators(older, home, monkeypatch):
    write(home, {"scripts/check": printing("")})
    monkeypatch.chdir(home)
    put_on_path("scripts")
    older.one_cell(context={"text": "Run `check`."})

    assert warnings(older) == []


def test_a_file_that_no_cell_loads_is_not_read(older):
    older.commit({"AGENTS.md": "Use `pnpm test`.\n", "README.md": "Use `uv`.\n"})

    assert warnings(older) == []


def test_a_command_may_name_a_file_too_large_to_read(older):
    older.commit({"bin/tool": bytes(limits.INPUT + 1)})
    older.one_cell(context={"text": "Run `bin/tool`, then `pnpm test`."})

    assert len(warnings(older)) == 1


def test_a_program_that_a_file_names_is_not_started(older, home):
    write(home / "tools/bin", {"deploy": f"#!/bin/sh\ntouch {home}/deployed\n"})
    older.config["isolation"]["toolchain"] = "path"
    older.one_cell(context={"text": "Run `deploy`."})

    assert warnings(older) == []
    assert not (home / "deployed").exists()


@pytest.mark.parametrize("isolation", [{}, {"backend": "bwrap"}, {"backend": "bwrap", "toolchain": "path"}])
def test_a_pytest_that_is_trysquares_own_is_named_until_the_task_has_a_path(sandboxed, isolation):
    sandboxed.config["isolation"] = isolation
    sandboxed.one_cell(context={"text": "Run `pytest -q`."})

    (warning,) = warnings(sandboxed)
    assert "trysquare's own" in warning
    assert 'set path = [".venv/bin"] in [task]' in warning

    sandboxed.scenario["task"]["path"] = [".venv/bin"]
    assert warnings(sandboxed) == []


def test_a_shim_that_fails_in_the_sandbox_is_named(sandboxed, home):
    write(
        home,
        {".config/manager/choice": "26.1.0\n", "shims/node": "#!/bin/sh\ncat ~/.config/manager/choice\n"},
    )
    put_on_path(home / "shims")
    sandboxed.scenario["task"]["test_command"] = "npx vitest"

    assert any("node 26.1.0 outside does not start inside" in line for line in warnings(sandboxed))

    sandboxed.config["isolation"]["bind"] = [str(home / ".config/manager")]
    assert not any("! node" in line for line in warnings(sandboxed))
