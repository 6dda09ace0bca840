"""What each real agent last did, read from its session while it runs."""

from tests.agents.bench import BUILT_IN, among
from tests.provider import KEY, in_turn
from tests.watcher import Watcher, held_launch


@among(BUILT_IN)
def test_the_command_that_an_agent_is_running_is_shown_masked(agent, lab, provider):
    provider.reply = in_turn({"bash": f": {KEY}; until [ -e {lab.root}/go ]; do sleep 0.1; done"})
    with held_launch(lab), Watcher(lab) as watcher:
        watcher.wait_for("base #0: ran: : MASKED-SECRET; until")
    assert KEY not in watcher.text
