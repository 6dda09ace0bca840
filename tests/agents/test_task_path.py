"""Each real agent's shell finds the tree's programs first, and then its user's."""

from tests.agents.bench import BUILT_IN, among, transcript
from tests.conftest import program
from tests.lab import write
from tests.provider import in_turn
from tests.sandbox.conftest import printing, put_on_path


@among(BUILT_IN)
def test_pytest_is_the_trees_and_pnpm_the_users(agent, lab, provider, home):
    program("bwrap")
    write(home, {".local/bin/pnpm": printing("users-pnpm"), ".local/bin/pytest": printing("users-pytest")})
    put_on_path(home / ".local/bin")
    lab.commit({".venv/bin/pytest": printing("trees-pytest")})
    lab.scenario["task"]["path"] = [".venv/bin"]
    lab.config["isolation"] = {"backend": "bwrap", "network": "provider", "toolchain": "path"}
    provider.reply = in_turn({"bash": "pytest; pnpm"})

    lab.run()

    assert "trees-pytest\nusers-pnpm" in transcript(lab).tool_uses[0].result
