"""The one list of agents: the name that scenarios use, and the folder under `trysquare/agents/`.

A folder has `agent.py`, which defines `AGENT`, and `session.py`, which defines `FORMAT`. The list sits below every
layer and imports nothing, so that a scenario can check a name, and a validator read a session, without the rest.
"""

AGENT_FOLDERS = {
    "pi": "pi",
    "claude-code": "claude",
    "codex": "codex",
    "command": "command",
}
