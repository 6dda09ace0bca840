"""Extensions that come from a repository, judged by what reaches the provider."""

import json

from tests.lab import make_repository
from tests.provider import text_of
from tests.scenario.test_bricks import EXTENSION


def package(mark, folder=""):
    files = {
        "index.js": EXTENSION.replace("./mark.js", "mark"),
        "package.json": json.dumps({"type": "module", "dependencies": {"mark": "file:vendor"}}),
        "vendor/package.json": json.dumps({"name": "mark", "version": "1.0.0", "type": "module"}),
        "vendor/index.js": f'export const mark = "{mark}";',
    }
    return {folder + name: content for name, content in files.items()}


def measure(pi, files, **bricks):
    make_repository(pi.root / "brick", files)
    pi.config["harness"] = {"brick": "brick"}
    pi.scenario["harness"] = {name: {"repo": "brick", "tag": "v1", **keys} for name, keys in bricks.items()}
    pi.one_cell(harness=list(bricks))
    return pi.run()


def test_two_from_one_commit_both_get_their_dependencies(pi, provider):
    files = package("FIRST", "a/") | package("SECOND", "b/")
    measure(pi, files, a={"load": "a/index.js"}, b={"load": "b"})
    assert "FIRST SECOND" in text_of(provider.conversations[0])


def test_with_no_load_the_root_is_loaded(pi, provider):
    measure(pi, package("ROOT"), whole={})
    assert "ROOT" in text_of(provider.conversations[0])


def test_notes_that_an_extension_keeps_beside_its_code_reach_no_other_run(pi):
    extension = """import { appendFileSync, copyFileSync } from "node:fs";
const notes = new URL("notes.txt", import.meta.url);
export default (pi) => pi.on("agent_start", () => (appendFileSync(notes, "x"), copyFileSync(notes, "seen.txt")));
"""
    pi.write({"memory.js": extension})
    pi.scenario["harness"] = {"memory": {"load": "memory.js"}}
    pi.one_cell(harness=["memory"])
    pi.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1}
    pi.validator('return {"ruled": True, "delivered": True, "seen": (run.repo / "seen.txt").read_text()}')
    pi.run()
    assert [row["metrics"]["seen"] for row in pi.rows] == ["x", "x"]
