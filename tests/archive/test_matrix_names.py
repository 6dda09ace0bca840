"""A matrix's folder has a name that Windows and GitHub's artifacts accept, and an older name still serves."""

import pytest

import trysquare


def matrices(lab):
    return sorted(path.name for path in lab.output.glob("*_n*"))


@pytest.mark.parametrize(("model", "spelled"), [("qwen3:free", "qwen3-free"), ('a/b<c>|d*?"', "a-b-c--d---")])
def test_no_sign_that_windows_forbids_is_in_a_name(lab, model, spelled):
    lab.scenario["agent"]["model"] = model
    lab.run()
    assert matrices(lab) == [f"s_v1_p_{spelled}_n1"]
    assert lab.row()["state"] == "valid"


def test_a_matrix_whose_name_has_a_colon_resumes_opens_and_extends_without_paying_again(lab):
    lab.scenario["agent"]["model"] = "qwen3:free"
    lab.run("--only", "base")
    older = lab.matrix.rename(lab.output / "s_v1_p_qwen3:free_n1")

    lab.run("--resume")
    assert (lab.paid, matrices(lab)) == (2, [older.name])
    assert trysquare.load(older)
    lab.cli("rebuild", older)
    lab.doit()
    assert (lab.paid, matrices(lab)) == (2, [older.name])

    lab.run("--extend", "--repetitions", "2")
    assert (lab.paid, matrices(lab)) == (4, [older.name, "s_v1_p_qwen3:free_n2"])


def test_one_size_that_was_renamed_by_hand_is_still_found(lab):
    lab.scenario["agent"]["model"] = "qwen3:free"
    lab.run()
    smaller = lab.matrix
    lab.run("--extend", "--repetitions", "2")
    smaller.rename(lab.output / "s_v1_p_qwen3:free_n1")
    lab.run("--resume", "--repetitions", "2")
    assert lab.paid == 4
