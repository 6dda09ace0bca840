"""Publishing, against a local bare repository."""

import base64
import shutil

import pytest

from tests.archive.test_released_formats import RELEASED
from tests.lab import git, make_repository, snapshot, write
from tests.site.archives import cut_short, edit, make_matrix
from tests.site.pages import build
from trysquare.errors import Refusal
from trysquare.site.output import LISTING
from trysquare.site.publish import publish

KEY = "sk-made-up-0123456789abcdef"


class Project:
    def __init__(self, root, remote):
        self.root, self.remote, self.built = root, remote, root / "site/_build/html"
        listing = "index.html\na/é b.html\n.buildinfo\nnotes.html\nsession.html\n"
        write(
            self.built,
            {"index.html": "one\r\n", LISTING: listing, "a/é b.html": "x", ".buildinfo": ""},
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


def on_the_site(project):
    return set(git(project.remote, "ls-tree", "-rz", "--name-only", "gh-pages").strip("\0").split("\0"))


def add_to_the_branch(project, files):
    """Somebody commits to the remote's gh-pages with plain git."""
    folder = project.root.with_name("by hand")
    git(project.root, "clone", "-q", project.remote, folder)
    exists = git(project.remote, "branch", "--list", "gh-pages")
    git(folder, "switch", "-q", *([] if exists else ["--orphan"]), "gh-pages")
    tip = make_repository(folder, files, tag=None)
    git(folder, "push", "-q", "origin", "gh-pages")
    return tip


@pytest.mark.parametrize(
    "files",
    [
        {"_config.yml": "theme: minima\n", "index.md": "# Our manual\n"},
        {"docs/index.html": "Our manual"},
        {"README.md": "Our manual", "CNAME": "example.invalid"},
        {"index.yaml": "apiVersion: v1\n"},
    ],
)
def test_a_website_with_no_index_html_at_its_root_is_not_replaced(project, files):
    tip = add_to_the_branch(project, files)
    with pytest.raises(Refusal, match="holds another website"):
        project.publish(push=True)
    assert git(project.remote, "rev-parse", "gh-pages") == tip


def test_a_branch_with_only_the_settings_of_pages_is_no_website(project):
    add_to_the_branch(project, {"CNAME": "example.invalid", ".nojekyll": ""})
    project.publish(push=True)
    assert {"CNAME", "index.html"} <= on_the_site(project)


def test_what_somebody_added_beside_the_site_stays_and_is_never_replaced(project):
    project.publish(push=True)
    add_to_the_branch(project, {"manual/index.html": "Our manual", "team.html": "Who we are"})
    for text in ("two", "three"):
        write(project.built, {"index.html": text})
        project.publish(push=True)
    assert git(project.remote, "show", "gh-pages:manual/index.html") == "Our manual"

    write(project.built, {"team.html": "Ours", LISTING: "index.html\nteam.html\n"})
    with pytest.raises(Refusal, match=r"Somebody added team\.html"):
        project.publish(push=True)


def test_a_file_that_no_build_wrote_is_not_published(project, tmp_path):
    write(project.built, {"salaries.csv": "a", "a/.env": "b", "matrices/m/notes.txt": "c"})
    write(tmp_path, {"private.txt": "d"})
    (project.built / "notes.html").symlink_to(tmp_path / "private.txt")
    project.publish(push=True)
    assert on_the_site(project) == {LISTING, "a/é b.html", "index.html"}


class Teammate:
    """A clone whose site is built from its own archive."""

    def __init__(self, project, name):
        git(project.root.parent, "clone", "-q", project.remote, name)
        self.root = project.root.with_name(name)
        self.archive, self.built = self.root / "experiments", self.root / "site/_build/html"

    def measure(self, scenario, cells=("base",)):
        return make_matrix(self.archive, scenario, cells, repetitions=1)

    def share(self):
        git(self.root, "add", "-A", "experiments")
        git(self.root, "commit", "-qm", "Measure")
        git(self.root, "push", "-q", "origin", "main")

    def pull(self):
        git(self.root, "pull", "-q", "origin", "main")

    def publish(self, **options):
        build(self.archive, self.built)
        publish(self.built, self.archive, push=True, **options)


@pytest.fixture
def team(project):
    return Teammate(project, "ana"), Teammate(project, "ben")


def matrices(project):
    return {name.split("/")[1].partition("_")[0] for name in on_the_site(project) if "_v1_" in name}


@pytest.mark.slow
def test_a_clone_that_is_behind_is_refused_until_it_pulls(project, team):
    ana, ben = team
    ana.measure("first")
    ana.measure("odd:name")
    ana.share()
    ana.publish()
    ben.measure("second")

    with pytest.raises(Refusal, match=r"never had, in: first_v1_acme_m-1_n1, odd-name_v1"):
        ben.publish()
    assert matrices(project) == {"first", "odd-name"}

    ben.pull()
    ben.publish()
    assert matrices(project) == {"first", "odd-name", "second"}


def add_a_cell(matrix):
    make_matrix(matrix.parent, "first", ("base", "rule"), repetitions=1)


def add_a_cell_and_stop(matrix):
    cut_short(make_matrix(matrix.parent, "first", ("base", "rule", "more"), repetitions=1))


def add_a_form(matrix):
    make_matrix(matrix.parent, "first", ("base",), repetitions=1, form=["neat"])


def measure_again(matrix):
    edit(matrix / "measures.json", lambda rows: rows[0].update(launched="2026-02-01T00:00:00.000+00:00"))


def score_again(matrix):
    edit(matrix / "measures.json", lambda rows: rows[0].update(scored_by={"script": "mended"}))


@pytest.mark.slow
@pytest.mark.parametrize(
    "go_further", [add_a_cell, add_a_cell_and_stop, add_a_form, measure_again, score_again]
)
def test_an_older_state_of_a_matrix_does_not_replace_a_teammates_newer_one(team, go_further):
    ana, ben = team
    matrix = ana.measure("first")
    ana.share()
    ben.pull()
    go_further(matrix)
    ana.publish()
    with pytest.raises(Refusal, match="never had, in: first_v1"):
        ben.publish()


def test_a_blind_matrix_is_published_by_whoever_has_its_form_or_withdrew_it(project, team):
    ana, ben = team
    matrix = ana.measure("first")
    add_a_form(matrix)
    ana.share()
    ana.publish()
    ben.pull()
    ben.publish()
    assert f"matrices/{matrix.name}/measures.json" not in on_the_site(project)

    ben.measure("first")
    ben.publish()
    assert f"matrices/{matrix.name}/measures.json" in on_the_site(project)


def publish_as_the_release_did(project, matrix):
    """The listings are those that it wrote. Of the files that they name, only the measures are ever read."""
    listings = snapshot(RELEASED / "site-listings")
    files = dict(listings)
    for listing, names in listings.items():
        files |= {listing.removesuffix(LISTING) + name: "old" for name in names.decode().split()}
    files[f"matrices/{matrix.name}/measures.json"] = (matrix / "measures.json").read_bytes()
    files["stray.csv"] = "It published whatever lay in the built site."
    add_to_the_branch(project, files)
    git(project.root.with_name("by hand"), "commit", "-q", "--amend", "-m", "Publish the results website")
    git(project.root.with_name("by hand"), "push", "-qf", "origin", "gh-pages")


def test_a_site_that_the_release_published_is_taken_over_by_a_clone_that_has_its_matrix(project, team):
    ana, _ = team
    matrix = RELEASED / "format-2/s_v1_p_m_n2"
    publish_as_the_release_did(project, matrix)
    with pytest.raises(Refusal, match=f"never had, in: {matrix.name}"):
        ana.publish()

    shutil.copytree(matrix, ana.archive / matrix.name)
    ana.publish()
    assert "<article" in git(project.remote, "show", f"gh-pages:matrices/{matrix.name}/index.html")
    assert "stray.csv" not in on_the_site(project)


@pytest.mark.slow
def test_a_matrix_that_is_deleted_on_purpose_leaves_the_site(project, team):
    ana, ben = team
    shared = ana.measure("shared")
    ana.share()
    draft = ana.measure("draft")
    ana.publish()

    shutil.rmtree(draft)
    ana.publish()
    assert matrices(project) == {"shared"}

    ben.pull()
    shutil.rmtree(ben.archive / shared.name)
    ben.share()
    ben.publish()
    assert matrices(project) == set()


def test_an_old_commit_of_the_clone_that_published_is_behind_too(project, team):
    ana, _ = team
    matrix = ana.measure("first")
    ana.share()
    ana.publish()
    git(ana.root, "switch", "-q", "--detach", "HEAD~1")

    with pytest.raises(Refusal, match=f"drop={matrix.name}"):
        ana.publish()

    ana.publish(drop=[matrix.name])
    assert matrices(project) == set()
