"""A project that runs as it is written."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from urllib.parse import urlsplit

from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.scenario.schema import ScenarioFile
from trysquare.workspace.history import head_of, left_out

_PACKAGE = Path(__file__).parents[1]
_TEMPLATES = _PACKAGE / "project/templates"
_SCENARIOS = "experiments/scenarios"
_DEMO = "scope"
_TEST_COMMANDS = {
    "package.json": "npm test",
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
}


def write_project(folder: Path, demo: bool) -> None:
    files = dict(_read(_TEMPLATES / "common")) | dict(_read(_PACKAGE / "site/default", "site/"))
    files[f"{_SCENARIOS}/scenario.schema.json"] = (
        json.dumps(ScenarioFile.model_json_schema(), indent=2) + "\n"
    )
    if demo:
        # A wheel carries the demo among the templates. A checkout has it where it is measured.
        home = _TEMPLATES / "demo" if (_TEMPLATES / "demo").is_dir() else _PACKAGE.parent / _SCENARIOS
        files |= _read(home / _DEMO, f"{_SCENARIOS}/{_DEMO}/")
        files[f"{_SCENARIOS}/{_DEMO}.toml"] = (home / f"{_DEMO}.toml").read_text("utf-8")
        values = {"REPOSITORY": f'invoices = {{ folder = "{_SCENARIOS}/{_DEMO}/repo" }}'}
    else:
        files |= _read(_TEMPLATES / "starter")
        values = _about_the_repository(folder, files)
    values["REQUIREMENT"] = _requirement()
    kept = [name for name in files if os.path.lexists(folder / name)]
    if len(kept) == len(files):
        raise Refusal(f"{folder.resolve()} already has every file of a project, and none was overwritten.")
    for name, text in files.items():
        if name not in kept:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(
                re.sub(r"@([A-Z_]+)@", lambda m: values.get(m[1], m[0]), text).encode()
            )
    note(f"Wrote {len(files) - len(kept)} files in {folder.resolve()}.")
    for name in kept:
        note(f"kept as it is: {name}")
    if "trysquare.toml" in kept:
        note(f"Its [repos] table needs: {values['REPOSITORY']}")
    if ".gitignore" in kept:
        note("Add .doit.db* to .gitignore.")
    if ignored := sorted(files.keys() & set(left_out(folder))):
        note(f"git ignores {', '.join(ignored)}. Remove the rule that `git check-ignore -v FILE` names.")
    if not demo:
        note(f"Write your task in {_SCENARIOS}/rule/, and check test_command in {_SCENARIOS}/rule.toml.")
    note("In that folder, `doit run` (or `trysquare doit run`) measures on the scripted provider, for free.")


def _read(folder: Path, prefix: str = "") -> Iterator[tuple[str, str]]:
    """A template named `dot.x` becomes `.x`, so that it has no effect where it is stored."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            name = re.sub(r"(^|/)dot\.", r"\1.", path.relative_to(folder).as_posix())
            yield prefix + name, path.read_text("utf-8")


def _about_the_repository(folder: Path, files: dict[str, str]) -> dict[str, str]:
    """The repository around the folder, at its current commit. Without one, a small one to start from."""
    existing = next(each for each in (folder.resolve(), *folder.resolve().parents) if each.is_dir())
    if not (found := head_of(existing)):
        if unread := [each for each in (existing, *existing.parents) if (each / ".git").exists()]:
            raise Refusal(
                f"git finds no commit in {unread[0]}, so there is nothing to measure. "
                "Commit your code, or mend what `git log` reports there."
            )
        files[f"{_SCENARIOS}/rule/repo/test_example.py"] = (_TEMPLATES / "example.py").read_text("utf-8")
        note("No git repository is around this folder, so the scenario starts on an example one.")
        entry = f'{{ folder = "{_SCENARIOS}/rule/repo" }}'
        return {"REPOSITORY": f"project = {entry}", "ETALON": "start", "TEST_COMMAND": "python3 -m unittest"}
    root, commit = found
    note(f"The scenario measures {root} at its current commit, {commit[:12]}, without uncommitted work.")
    command = next((each for name, each in _TEST_COMMANDS.items() if (root / name).exists()), None)
    # With a src layout, a bare pytest would test an installed copy instead of the agent's.
    command = command or f"{'env PYTHONPATH=src ' * (root / 'src').is_dir()}python3 -m pytest -q"
    location = json.dumps(os.path.relpath(root, folder.resolve()), ensure_ascii=False)
    return {"REPOSITORY": f"project = {location}", "ETALON": commit, "TEST_COMMAND": command}


def _requirement() -> str:
    """Where this trysquare came from, if a workflow can reach that. A bare name may be another project's."""
    with suppress(PackageNotFoundError, LookupError, ValueError):
        origin = json.loads(distribution("trysquare").read_text("direct_url.json") or "{}")
        if (url := urlsplit(origin["url"])).scheme == "https" and not url.username:
            return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return ""
