"""What an agent's shell gets as its temporary folder."""

from tests.agents.bench import BUILT_IN, among
from tests.provider import in_turn


@among(BUILT_IN)
def test_a_unix_socket_fits_in_it_however_long_the_workdir(agent, lab, provider):
    lab.config["defaults"]["workdir"] = "w" * 60
    lab.one_cell()
    manager = "python3 -c 'import multiprocessing; multiprocessing.Manager().shutdown()'"
    provider.reply = in_turn({"bash": f"{manager} && echo y > ruled.txt"})
    lab.run()
    assert lab.row()["metrics"]["ruled"] is True
