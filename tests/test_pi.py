"""The real pi against a loopback provider: what reaches it, and what counts as a result."""

from tests.provider import bash, in_turn, text_of


def test_a_users_repository_is_measured_on_a_provider_from_their_models_file(pi, provider):
    def follow_the_rule(request):
        ruled = "RULE" in text_of(request, "system", "developer")
        return in_turn(bash("echo 'a = 2' > app.py" + "; echo y > ruled.txt" * ruled))(request)

    provider.reply = follow_the_rule
    pi.run()
    assert [row["metrics"]["touched"] for row in pi.rows] == [["app.py"], ["app.py", "ruled.txt"]]
    usage = {
        "input": 2000,
        "output": 100,
        "cacheRead": 0,
        "cacheWrite": 0,
        "turns": 2,
        "retries": 0,
        "cost": 0.003,
    }
    assert (pi.row()["usage"], pi.row()["ended"]) == (usage, "finished")
    ran = pi.configuration("rule")
    assert (ran["model_id"], ran["agent_version"], ran["injected"]) == ("m-1", "1.10.0", ["AGENTS.md"])
    assert (pi.run_folder() / "response.txt").read_text() == "Done."
    assert "price" in pi.synthesis and "Simulated" not in pi.synthesis
    pi.cli("parity", pi.matrix, "--scenario", pi.path, "--smoke")
