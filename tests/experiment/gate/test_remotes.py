"""A repository that is out of reach costs the site one question, and never its pages."""

import shutil
import socket
import threading
from contextlib import suppress

import pytest

from tests.experiment.gate.views import decision_on_the_page
from tests.lab import git, trysquare
from trysquare.workspace import sources


class Remote:
    """A git server that counts its callers. It hangs up on them, or keeps them waiting."""

    def __init__(self, listener):
        self.url = f"git://127.0.0.1:{listener.getsockname()[1]}/app.git"
        self.callers = []
        self.hangs_up = True
        self._listener = listener

    def serve(self):
        with suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                self.callers.append(caller)
                if self.hangs_up:
                    caller.close()


@pytest.fixture
def remote():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = Remote(listener)
        threading.Thread(target=server.serve, daemon=True).start()
        yield server
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)
    for caller in server.callers:
        caller.close()


@pytest.fixture
def gated(lab):
    lab.scenario["verdict"] |= {"criterion": "delivered", "better": "higher", "margin": 0.6}
    lab.scenario["protocol"]["repetitions"] = 1
    lab.config["repos"]["app"] = lab.repo.as_uri()
    return lab


def with_two_branches(lab):
    for cell in ("base", "rule"):
        lab.commit({"AGENTS.md": cell}, tag=None)
        git(lab.repo, "branch", cell)
        lab.scenario["variants"][cell] = {"agent_files": cell}


def move_to(lab, url):
    lab.config["repos"]["app"] = url
    lab.save()


def built_decision(lab):
    trysquare("site", lab.matrix.parent, "--out", lab.root / "public")
    return decision_on_the_page(lab.root / "public", lab.matrix)[0]


def test_a_build_asks_an_unreachable_url_once_for_all_its_cells_and_matrices(gated, remote):
    with_two_branches(gated)
    gated.run()
    matrix = gated.matrix
    gated.run("--repetitions", 2, "--extend")
    move_to(gated, remote.url)
    trysquare("site", matrix.parent, "--out", gated.root / "public")
    assert decision_on_the_page(gated.root / "public", matrix)[0] == "refused"
    assert len(remote.callers) == 1


def test_the_site_and_render_give_up_on_a_url_that_never_answers(gated, remote, monkeypatch):
    gated.run()
    move_to(gated, remote.url)
    remote.hangs_up = False
    monkeypatch.setattr(sources, "UNATTENDED_SECONDS", 1)
    assert built_decision(gated) == "undecided"
    assert 'the runs cannot tell whether "rule" is worse' in gated.render()


def test_a_workdir_that_cannot_be_written_does_not_damage_the_page(gated):
    with_two_branches(gated)
    gated.config["defaults"]["workdir"] = str(gated.root / "scratch")
    gated.run()
    shutil.rmtree(gated.root / "scratch/sources")
    (gated.root / "scratch/sources").write_text("")
    assert built_decision(gated) == "refused"


def test_a_folder_that_is_gone_is_only_named_even_if_the_repository_is_a_url(gated):
    gated.write({"files/AGENTS.md": "A rule\n"})
    gated.scenario["variants"]["rule"] = {"agent_files": {"folder": "files"}}
    gated.run()
    shutil.rmtree(gated.folder / "files")
    assert "the source of rule is not at hand" in trysquare("gate", gated.matrix, status=4)
