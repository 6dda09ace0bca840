"""What is published is a function of the archive and the pages as they are, whatever was built before."""

import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trysquare
from tests.lab import git, snapshot, write
from tests.site.archives import edit, make_matrix, put
from tests.site.pages import broken_links, build, text_of

DEFAULT = Path(trysquare.__file__).parent / "site/default"
PRIVATE = "private-0123456789"


class Project:
    """An archive and its pages, with the edits that a team makes to them."""

    def __init__(self, root, seed=0):
        self.root, self.archive, self.out = root, root / "experiments", root / "www"
        self.source = shutil.copytree(DEFAULT, root / "site")
        self.draw, self.made = random.Random(seed), 0
        self.quoted = make_matrix(self.archive, "quoted", cells=("base", "rule"))
        self.pages, self.damaged = [], []

    def build(self, out=None):
        notes = "\n".join(self.pages)
        put(self.source / "index.md", f"# Results\n\n```{{results}}\n```\n\n```{{toctree}}\n{notes}\n```\n")
        status = int(any(matrix.exists() for matrix in self.damaged))
        return snapshot(build(self.archive, out or self.out, "--source", self.source, status=status).out)

    def differences(self):
        """The files in which a build over the last one differs from a first build."""
        again, clean = self.build(), self.build(self.root / self.name("clean"))
        return sorted(name for name in again | clean if again.get(name) != clean.get(name))

    def name(self, kind):
        self.made += 1
        return f"{kind}{self.made}"

    def add_page(self):
        name = self.name("page")
        text = f"# {name} gains {{gap}}`{self.quoted.name}: rule`\n\n![](plot.png) {{download}}`data.csv` {name}word\n"
        write(self.source / name, {"notes.md": text, "plot.png": name, "data.csv": name})
        self.pages.append(f"{name}/notes")

    def delete_page(self):
        if self.pages:
            shutil.rmtree((self.source / self.pages.pop(0)).parent)

    def rename_page(self):
        if self.pages:
            old = self.pages.pop(0)
            self.pages.append(f"{Path(old).parent}/{self.name('renamed')}")
            (self.source / f"{old}.md").rename(self.source / f"{self.pages[-1]}.md")

    def reorder_pages(self):
        self.pages.reverse()

    def move_the_gap(self):
        edit(self.quoted / "measures.json", lambda rows: rows[0]["metrics"].update(ruled=self._flip(rows[0])))

    def add_matrix(self):
        make_matrix(self.archive, self.name("s"), cells=("base", "rule"), repetitions=1)

    def delete_matrix(self):
        for matrix in self._a_matrix():
            shutil.rmtree(matrix)

    def rename_matrix(self):
        for matrix in self._a_matrix():
            matrix.rename(self.archive / self.name("s_renamed"))

    def redact(self):
        """The file keeps its size and its date."""
        path = self.draw.choice(sorted(self.archive.glob("*/runs/*/*/response.txt")))
        before = path.stat()
        path.write_text(str(self.draw.randrange(10)) * before.st_size)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def delete_the_sessions(self):
        """As a team does that keeps them out of git."""
        for session in self.quoted.glob("runs/*/*/session/*"):
            session.unlink()

    def damage_a_matrix(self):
        """It stays in the history of the scenario that is quoted."""
        matrix = make_matrix(self.archive, "quoted", cells=("base", "rule"), repetitions=1, provider="other")
        self.build()
        next(matrix.glob("runs/*/*/session/*")).unlink()
        self.damaged.append(matrix)

    def measure_again(self):
        make_matrix(self.archive, "quoted", cells=("base", "rule"), repetitions=2)

    def _a_matrix(self):
        return sorted(self.archive.glob("s*"))[:1]

    @staticmethod
    def _flip(row):
        return not row["metrics"]["ruled"]


EDITS = [
    *(Project.add_page, Project.delete_page, Project.rename_page, Project.reorder_pages),
    *(Project.add_matrix, Project.delete_matrix, Project.rename_matrix),
    *(Project.move_the_gap, Project.redact, Project.delete_the_sessions),
    *(Project.damage_a_matrix, Project.measure_again),
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_after_any_edits_an_incremental_build_equals_a_clean_one(tmp_path, seed):
    project = Project(tmp_path, seed)
    for start in (Project.add_page, Project.add_page, Project.add_matrix, Project.add_matrix, Project.build):
        start(project)
    edits = project.draw.sample(EDITS, len(EDITS))
    for batch in (edits[:4], edits[4:8], edits[8:]):
        for change in batch:
            change(project)
        assert project.differences() == [], [change.__name__ for change in batch]


@pytest.mark.slow
def test_a_deleted_page_takes_its_files_along_and_a_title_follows_its_gap_into_every_menu(tmp_path):
    project = Project(tmp_path)
    for step in (Project.add_page, Project.add_page, Project.add_page, Project.build):
        step(project)
    project.delete_page()
    project.move_the_gap()
    files = project.build()
    assert [name for name, data in files.items() if b"page1" in data] == []
    assert b"page2 gains +75 pts" in files["page3/notes.html"]
    assert b"page2 gains +75 pts" in files[f"matrices/{project.quoted.name}/runs.html"]
    assert list(broken_links(project.out)) == []


@pytest.mark.slow
def test_plain_sphinx_build_drops_static_and_extra_files_that_are_gone(tmp_path):
    project = Project(tmp_path)
    write(project.source, {"static/old.css": PRIVATE, "extra/data": PRIVATE})
    with (project.source / "conf.py").open("a") as conf:
        conf.write('html_static_path = ["static"]\nhtml_extra_path = ["extra"]\n')
    argv = [sys.executable, "-m", "sphinx", "site", "www"]
    subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True)
    (project.source / "static/old.css").unlink()
    (project.source / "extra/data").unlink()
    put(project.source / "extra/data/new.txt", "new")
    done = subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True, text=True)
    assert [name for name, data in snapshot(project.out).items() if PRIVATE.encode() in data] == []
    assert (project.out / "data/new.txt").read_text() == "new"
    assert "The HTML pages are in www." in done.stdout


@pytest.mark.slow
def test_copies_that_sphinx_once_left_unlisted_are_removed(tmp_path):
    project = Project(tmp_path)
    left = {"_images/old.png": PRIVATE, "_downloads/0a/old.csv": PRIVATE}
    write(project.out, left | {"_static/.trysquare-files": "trysquare.css\n", ".trysquare-files": ""})
    assert project.differences() == []


@pytest.mark.slow
def test_a_change_behind_a_linked_runs_folder_is_seen(tmp_path):
    project = Project(tmp_path)
    (project.quoted / "runs").symlink_to((project.quoted / "runs").rename(tmp_path / "disk"))
    project.build()
    put(next(tmp_path.glob("disk/*/*/response.txt")), "Redacted.")
    assert project.differences() == []


def test_doit_publishes_a_run_without_what_was_removed_from_its_files(lab):
    matrix = make_matrix(lab.output, repetitions=1, text=PRIVATE)
    edit(matrix / "measures.json", lambda rows: [row.update(reasons={}) for row in rows])
    git(lab.root, "init", "-q")
    lab.doit("publish")
    assert git(lab.root, "grep", "-l", PRIVATE, "gh-pages")
    for path in (path for path in matrix.glob("runs/**/*") if path.is_file()):
        path.write_text(path.read_text().replace(PRIVATE, "x" * len(PRIVATE)))
    lab.doit("publish")
    assert PRIVATE not in git(lab.root, "grep", "-h", "-e", "private-", "-e", "xxxx", "gh-pages")
    assert lab.doit("site").output == "-- site\n"


def test_doit_builds_again_for_a_matrix_that_arrived_during_its_build(lab):
    source = shutil.copytree(DEFAULT, lab.root / "site")
    late = make_matrix(lab.root / "elsewhere", "late", repetitions=1)
    with (source / "conf.py").open("a") as conf:
        conf.write(
            "import os\n"
            "def arrive(*_):\n"
            f"    if os.path.exists({str(late)!r}):\n"
            f"        os.rename({str(late)!r}, {str(lab.output / late.name)!r})\n"
            "def setup(app):\n"
            "    app.connect('build-finished', arrive)\n"
        )
    lab.doit("site")
    lab.doit("site")
    assert "Does late matter?" in text_of(source / "_build/html/index.html")


def test_doit_builds_again_for_an_included_file_outside_the_site_and_for_a_lost_page(lab):
    source = shutil.copytree(DEFAULT, lab.root / "site")
    write(lab.root, {"site/index.md": "# Results\n\n```{include} ../NOTES.md\n```\n", "NOTES.md": PRIVATE})
    lab.doit("site")
    put(lab.root / "NOTES.md", "Redacted.")
    lab.doit("site")
    assert "Redacted." in text_of(source / "_build/html/index.html")
    (source / "_build/html/search.html").unlink()
    lab.doit("site")
    assert (source / "_build/html/search.html").exists()
