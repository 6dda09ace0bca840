"""A report is a value: every table and page comes from it, and none from the archive."""

import shutil

from tests.lab import snapshot, write
from trysquare.analysis.build import build_report
from trysquare.archive.matrix import Matrix
from trysquare.render.synthesis import published_files


def test_a_report_renders_every_file_after_its_folder_is_deleted(lab):
    lab.write({"hypothesis.md": "The rule is followed.\n"})
    lab.scenario["scenario"] = {"hypothesis": "hypothesis.md"}
    lab.run()
    write(lab.run_folder(), {"session/page.html": "A session."})
    lab.render()
    published = snapshot(lab.matrix)
    report = build_report(Matrix.open(lab.matrix))

    shutil.rmtree(lab.matrix)
    files = published_files(report)

    assert files.keys() == {"runs.csv", "verdicts.json", "synthesis.html", "synthesis.md"}
    assert files == {name: published[name] for name in files}
    assert b"The rule is followed." in files["synthesis.md"]
    assert b"session/page.html" in files["synthesis.html"]
