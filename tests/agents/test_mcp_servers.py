"""An MCP server in which the cells differ must start, and one that they share is counted when it does not."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import tomli_w

from tests.agents.bench import BUILT_IN, among
from tests.conftest import program
from tests.lab import write
from tests.sandbox.conftest import put_on_path
from trysquare.agents.claude.session import read
from trysquare.agents.config_files import servers_in
from trysquare.execution.workload import ETALONS_AT_ONCE

SERVER = Path(__file__).with_name("small_mcp_server.py").read_text()
CLOSED = {"backend": "bwrap", "network": "provider"}


def declaring(**servers):
    """The files that declare these servers, for every agent."""
    as_json = json.dumps({"mcpServers": servers})
    as_toml = tomli_w.dumps({"mcp_servers": servers})
    return {".mcp.json": as_json, ".pi/mcp.json": as_json, ".codex/config.toml": as_toml}


def compare_with_no_files(lab, **servers):
    lab.commit(declaring(**servers), tag=None)
    lab.scenario["variants"] = {"base": {"agent_files": False}, "today": {"agent_files": "main"}}


@among(BUILT_IN)
def test_a_server_of_the_users_is_refused_until_the_sandbox_shows_it(agent, lab, provider, home):
    program("bwrap")
    write(home, {".local/bin/docs-server": f"#!{os.path.realpath(sys.executable)}\n{SERVER}"})
    put_on_path(home / ".local/bin")
    compare_with_no_files(lab, docs={"command": "docs-server", "exposure": "direct", "required": True})
    lab.config["isolation"] = dict(CLOSED)

    said = lab.run("--only", "today", status=1)
    assert 'in the cell "today", the MCP server "docs" does not start: docs-server was not found' in said
    assert provider.requests == []

    lab.config["isolation"]["toolchain"] = "path"
    lab.run("--only", "today")
    assert "MARK" in json.dumps(provider.requests[0].body)
    assert "failed_servers" not in lab.row("today")


@among(BUILT_IN)
def test_a_server_that_every_cell_lacks_is_counted(agent, lab):
    dying = {"command": "sh", "args": ["-c", "echo no token >&2; exit 3"]}
    lab.commit(declaring(docs=dying))
    lab.scenario["variants"] = {
        "base": {"agent_files": "main"},
        "rule": {"agent_files": "main", "context": "rule.md"},
    }
    lab.scenario["verdict"] |= {"better": "higher", "margin": 0.1}
    caution = "MCP servers did not start: docs in 1 of 1 run of base; docs in 1 of 1 run of rule."

    said = lab.run()

    assert '! in the cell "base", the MCP server "docs" does not start: it exited with 3. no token' in said
    assert caution in lab.synthesis
    assert caution in lab.cli("gate", lab.matrix, status=None)


@among(["pi"])
def test_cells_that_differ_only_in_a_servers_script_differ_in_that_server(agent, lab):
    lab.commit(declaring(docs={"command": sys.executable, "args": ["server.py"]}) | {"server.py": SERVER})
    lab.commit({"server.py": "import absent\n"}, tag=None)
    lab.scenario["variants"] = {
        "base": {"agent_files": {"ref": "v1", "also": ["server.py"]}},
        "today": {"agent_files": {"ref": "main", "also": ["server.py"]}},
    }

    said = lab.cli("validate", lab.path, status=1)

    assert 'in the cell "today", the MCP server "docs" does not start' in said
    assert "No module named 'absent'" in said


@among(["pi"])
def test_a_server_that_npx_would_fetch_is_refused_in_a_closed_sandbox(agent, lab):
    program("bwrap")
    arguments = ["-y", "--registry=http://registry.invalid", "docs-server"]
    compare_with_no_files(lab, docs={"command": program("npx"), "args": arguments})
    lab.config["isolation"] = CLOSED | {"toolchain": "path"}

    said = lab.cli("validate", lab.path, status=1)

    assert "the sandbox refused GET http://registry.invalid" in said
    assert "isolation.allow" in said


@among(["pi"])
def test_a_server_that_breaks_stops_a_resume_unless_the_matrix_never_checked_it(agent, lab, home):
    write(home, {"server.py": SERVER})
    compare_with_no_files(lab, docs={"command": sys.executable, "args": [str(home / "server.py")]})
    lab.run("--only", "base")
    write(home, {"server.py": "import absent\n"})
    assert "its effect would not be measured" in lab.run("--resume", status=1)

    as_released = {key: value for key, value in lab.ledger.items() if key != "servers_checked"}
    write(lab.matrix, {"state.json": json.dumps(as_released)})
    said = lab.run("--resume")

    assert "1 run to perform, of 2" in said
    assert "MCP servers did not start: docs in 1 of 1 run of today." in lab.synthesis


@among(["pi"])
def test_a_server_that_fails_on_the_last_task_is_refused_before_the_first_is_paid(agent, lab, provider):
    commits = [lab.commit({"task.txt": f"{number}\n"}, tag=None) for number in range(ETALONS_AT_ONCE + 1)]
    lab.scenario["tasks"] = {f"t{number}": {"etalon": commit} for number, commit in enumerate(commits)}
    server = f"assert int(open('task.txt').read()) < {ETALONS_AT_ONCE}\n{SERVER}"
    compare_with_no_files(lab, docs={"command": sys.executable, "args": ["-c", server]})

    said = lab.run(status=1)

    assert len(provider.requests) == 0
    assert f'in the cell "today @ t{ETALONS_AT_ONCE}", the MCP server "docs" does not start' in said


@among(["claude-code"])
def test_cells_that_differ_in_the_agents_variables_do_not_differ_in_a_server(agent, lab):
    lab.commit(declaring(docs={"command": "absent"}))
    lab.commit({".claude/settings.json": json.dumps({"env": {"BASH_MAX_TIMEOUT_MS": "1000"}})}, tag=None)
    lab.scenario["variants"] = {"base": {"agent_files": "v1"}, "today": {"agent_files": "main"}}

    assert '! in the cell "today", the MCP server "docs" does not start' in lab.cli("validate", lab.path)


@among(["codex"])
def test_one_slow_start_is_not_held_against_the_other_cells(agent, lab, home):
    write(home, {"server.py": SERVER})
    start = f"mkdir {home}/started && sleep 60; exec {sys.executable} {home}/server.py"
    lab.commit(declaring(docs={"command": "sh", "args": ["-c", start], "startup_timeout_sec": 5}))
    lab.scenario["variants"] = {
        "base": {"agent_files": "main"},
        "rule": {"agent_files": "main", "context": "rule.md"},
    }

    assert lab.cli("validate", lab.path).output.count("it did not answer in time") == 1


class RemoteServer(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_response(200 if self.headers["Authorization"] == "Bearer made-up" else 401)
        self.end_headers()

    def log_message(self, *words):
        pass


@pytest.fixture
def port():
    with HTTPServer(("127.0.0.1", 0), RemoteServer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@among(["pi"])
def test_a_remote_server_needs_its_host_and_its_variable(agent, lab, port):
    program("bwrap")
    os.environ["DOCS_LOGIN"] = "made-up"
    docs = {"url": f"http://127.0.0.1:{port}/mcp", "headers": {"Authorization": "Bearer ${DOCS_LOGIN}"}}
    compare_with_no_files(lab, docs=docs)
    lab.config["isolation"] = dict(CLOSED)
    assert "isolation.allow" in lab.cli("validate", lab.path, status=1)

    lab.config["isolation"]["allow"] = [f"127.0.0.1:{port}"]
    assert "it answered HTTP 401" in lab.cli("validate", lab.path, status=1)

    lab.config["isolation"]["env"] = ["DOCS_LOGIN"]
    assert "does not start" not in lab.cli("validate", lab.path)


def test_claude_codes_own_word_on_a_failed_server_is_kept():
    attachment = {
        "type": "deferred_tools_delta",
        "failedMcpServers": [{"name": "docs", "errorCode": "ENOENT"}],
    }

    assert read([{"type": "attachment", "attachment": attachment}]).failed_servers == ["docs"]


@pytest.mark.parametrize(
    "table", [{"off": {"command": "x", "enabled": False}}, {"odd": "text"}, {"bare": {}}, [1]]
)
def test_an_entry_that_no_agent_starts_is_not_checked(table):
    assert servers_in(table) == []
