"""Publishing, against a local bare repository."""

import base64

import pytest

from tests.lab import git, make_repository, snapshot, write
from trysquare.errors import Refusal
from trysquare.site.output import LISTING
from trysquare.site.publish import publish

KEY = "sk-made-up-0123456789abcdef"


class Project:
    def __init__(self, root, remote):
        self.root, self.remote, self.built = root, remote, root / "site/_build/html"
        write(
            self.built,
            {"index.html": "one\r\n", LISTING: "index.html\n", "a/é b.html": "x", ".buildinfo": ""},
        )

    def publish(self, push=False):
        publish(self.built, self.root / "experiments", push)


@pytest.fixture
def project(tmp_path):
    git(tmp_path, "init", "-q", "--bare", "-b", "main", "remote.git")
    files = {
        ".gitignore": "_build/\n*.html\n",
        ".gitattributes": "* text=auto\n",
        "experiments/notes.txt": "a",
    }
    make_repository(tmp_path / "project", files)
    git(tmp_path / "project", "remote", "add", "origin", tmp_path / "remote.git")
    git(tmp_path / "project", "push", "-q", "origin", "main")
    return Project(tmp_path / "project", tmp_path / "remote.git")


def test_publishing_commits_the_built_bytes_and_leaves_the_checkout_alone(project):
    write(project.root, {"staged.txt": "s", "experiments/notes.txt": "edited"})
    git(project.root, "add", "staged.txt")
    before = snapshot(project.root)
    project.publish()
    assert before.items() <= snapshot(project.root).items()
    names = git(project.root, "ls-tree", "-rz", "--name-only", "gh-pages").strip("\0").split("\0")
    assert names == [LISTING, "a/é b.html", "index.html"]
    assert git(project.root, "cat-file", "-s", "gh-pages:index.html") == "5"
    assert git(project.remote, "branch", "--list", "gh-pages") == ""


def test_an_unchanged_site_makes_no_commit_and_a_deleted_page_leaves_the_branch(project):
    project.publish()
    project.publish(push=True)
    assert git(project.remote, "rev-list", "--count", "gh-pages") == "1"
    (project.built / "a/é b.html").unlink()
    project.publish(push=True)
    assert git(project.remote, "rev-list", "--count", "gh-pages") == "2"
    assert git(project.remote, "ls-tree", "-r", "--name-only", "gh-pages").split() == [LISTING, "index.html"]


def test_a_push_builds_on_a_colleagues_and_keeps_the_domain(project, tmp_path):
    git(tmp_path, "clone", "-q", project.remote, "other")
    colleague = Project(tmp_path / "other", project.remote)
    write(colleague.built, {"CNAME": "results.example.invalid", "index.html": "theirs"})
    project.publish()
    colleague.publish(push=True)
    theirs = git(project.remote, "rev-parse", "gh-pages")
    project.publish(push=True)
    assert theirs in git(project.remote, "rev-list", "gh-pages")
    assert git(project.remote, "show", "gh-pages:index.html") == "one"
    assert git(project.remote, "show", "gh-pages:CNAME") == "results.example.invalid"


ENCODED = (
    f'<script id="session-data" type="application/json">{base64.b64encode(KEY.encode()).decode()}</script>'
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("experiments/m/response.txt", KEY),
        ("experiments/m/session.html", ENCODED),
        ("site/_build/html/notes.html", KEY),
        ("site/_build/html/session.html", ENCODED),
    ],
)
def test_a_known_secret_stops_the_publication_even_inside_a_session_page(project, monkeypatch, name, content):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    write(project.root, {name: content})
    with pytest.raises(Refusal) as refusal:
        project.publish(push=True)
    assert str(refusal.value).startswith(f"{project.root / name} holds a secret")
    assert KEY not in str(refusal.value) and git(project.root, "branch", "--list", "gh-pages") == ""


def test_a_branch_that_is_checked_out_or_holds_another_site_is_left_alone(project):
    git(project.root, "switch", "-qc", "gh-pages")
    tip = make_repository(project.root, {"index.html": "The manual"}, tag=None)
    with pytest.raises(Refusal, match="is checked out"):
        project.publish()
    git(project.root, "switch", "-q", "--detach")
    with pytest.raises(Refusal, match="holds another website"):
        project.publish()
    assert git(project.root, "rev-parse", "gh-pages") == tip


def test_publishing_needs_a_site_a_repository_and_a_remote(project, tmp_path):
    with pytest.raises(Refusal, match="holds no site"):
        publish(tmp_path / "nothing", project.root, push=False)
    with pytest.raises(Refusal, match="not in a git repository"):
        Project(tmp_path / "loose", None).publish()
    git(project.root, "remote", "remove", "origin")
    with pytest.raises(Refusal, match="no remote"):
        project.publish(push=True)


def test_doit_publish_builds_the_site_and_pushes_it(lab):
    lab.run()
    git(lab.root, "init", "-q", "--bare", "remote.git")
    git(lab.root, "init", "-q")
    git(lab.root, "remote", "add", "origin", lab.root / "remote.git")
    assert "Pushed to origin." in lab.doit("publish", "push=yes")
    names = git(lab.root / "remote.git", "ls-tree", "-r", "--name-only", "gh-pages").split()
    assert {".nojekyll", "index.html", f"matrices/{lab.matrix.name}/run-{lab.row()['id']}.html"} <= set(names)
