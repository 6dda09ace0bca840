"""`trysquare init` writes a project that runs as it is: a starter, the demo, or one to mine from history."""

import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path
from textwrap import indent
from urllib.parse import urlsplit

from trysquare.agents.registry import AGENTS
from trysquare.command_lines import command_line
from trysquare.errors import Refusal
from trysquare.events import caution, note
from trysquare.project.proposals import NO_SETUP, Proposal, find_set_up, propose, propose_image
from trysquare.sandbox import sandbox_for
from trysquare.scenario.config import ENGINES, FILE_NAME, IsolationTable, load_config
from trysquare.scenario.schema import ScenarioFile, json_schema
from trysquare.text import count
from trysquare.workspace.repository import Repository, head_of, left_out

_PACKAGE = Path(__file__).parents[1]
TEMPLATES = _PACKAGE / "project/templates"
SCENARIOS = "experiments/scenarios"
_DEMO = "trim"
SCENARIO = "experiments/gate/pull-request.toml"
WORKFLOW = ".github/workflows/trysquare-gate.yml"
_PRICE_OF_A_RUN = 0.60
_TOKENS_OF_A_RUN = 2_000_000
"""A generous count, since tokens that are read from the cache count too."""
_TASKS_MINED = 20
_MARGIN = 0.15
_ORIGIN = "refs/remotes/origin/"
_PAGES_WORKFLOW = ".github/workflows/trysquare-pages.yml"
_SANDBOX_ON_OFFER = """\
# To keep the agent from reading anything but its own tree (on a Mac, "docker", with an `image` in [agent]):
# backend = "bwrap"
# To let it also reach nothing but its provider, and never hold the key:
# network = "provider"\
"""
_CLOSED_SANDBOX = """\
# The agent reads only its own tree and reaches only its provider, so it cannot look a solution up.
backend = "{backend}"
network = "provider"
# allow = ["packages.example.org"]  # More hosts, for the agent and the tests. `setup` has the whole network.
# bind = ["~/data"]  # More folders to show, read-only.\
"""
_TEST_COMMANDS = {
    "package.json": "npm test",
    "Cargo.toml": "cargo test",
    "go.mod": "go test ./...",
}


def write_starter(folder: Path) -> None:
    """Writes a scenario on the repository around the folder, or on an example where there is none."""
    files = _common_files() | _read(TEMPLATES / "starter")
    head = head_around(folder)
    if head:
        root, commit = head
        note(f"The scenario measures {root} at its current commit, {commit[:12]}, without uncommitted work.")
        files |= _gate_files("starter")
        proposal = propose(Repository(root), commit)
        values = _gate_values(root, folder, proposal) | _gate_size(tasks=1)
        values["REPOSITORY"] = _repository_entry(root, folder)
        values["ETALON"] = commit
        values["TEST_COMMAND"] = _usual_test_command(root)
    else:
        note("No git repository is around this folder, so the scenario starts on an example one.")
        files[f"{SCENARIOS}/rule/repo/test_example.py"] = (TEMPLATES / "example.py").read_text("utf-8")
        proposal = Proposal(None, NO_SETUP, "python3 -m unittest")
        values = {
            "REPOSITORY": f'project = {{ folder = "{SCENARIOS}/rule/repo" }}',
            "ETALON": "start",
            "TEST_COMMAND": proposal.test_command,
        }
    files[f"{SCENARIOS}/rule/setup.sh"] = proposal.script
    values["PATH"] = json.dumps(proposal.path)
    _write(folder, files, values)
    if head:
        _introduce_the_gate(root, folder)
    note(f"Write your task in {SCENARIOS}/rule/, and check test_command in {SCENARIOS}/rule.toml.")
    _invite_to_rehearse(folder)


def write_demo(folder: Path) -> None:
    # A wheel carries the demo among the templates. A checkout has it where it is measured.
    home = TEMPLATES / "demo" if (TEMPLATES / "demo").is_dir() else _PACKAGE.parent / SCENARIOS
    files = _common_files() | _read(home / _DEMO, f"{SCENARIOS}/{_DEMO}/")
    for scenario in ("rules.toml", f"{_DEMO}.toml"):
        files[f"{SCENARIOS}/{scenario}"] = (home / scenario).read_text("utf-8")
    _write(folder, files, {"REPOSITORY": f'invoices = {{ folder = "{SCENARIOS}/{_DEMO}/repo" }}'})
    _invite_to_rehearse(folder)


def write_from_history(folder: Path) -> None:
    """Writes a project whose tasks `trysquare mine` will take from the repository around the folder."""
    head = head_around(folder)
    if not head:
        raise Refusal(
            f"No git repository is around {folder.resolve()}, so there is no history to take tasks from. "
            "Run this in your repository."
        )
    root, commit = head
    scenario = folder / SCENARIOS / "history.toml"
    proposal = propose(Repository(root), commit)
    set_up = find_set_up(root, commit, scenario)
    values = set_up.values | {
        "REPOSITORY": _repository_entry(root, folder),
        "PATH": json.dumps(proposal.path),
        "REHEARSED_TESTS": proposal.test_command.replace("{junit}", '"$TMPDIR/report.xml"'),
        "TEST_COMMAND": proposal.test_command,
    }
    backend = _backend_that_works()
    values |= {"SANDBOX": _sandbox_keys(backend), "IMAGE": _image_key(backend, root, commit, scenario)}
    files = _common_files() | _read(TEMPLATES / "history")
    files[f"{SCENARIOS}/history/setup.sh"] = proposal.script
    if set_up.files:
        del files[f"{SCENARIOS}/history/rule.md"]
    values |= _gate_values(root, folder, proposal) | _gate_size(_TASKS_MINED)
    _write(folder, files | _gate_files("history"), values)
    note(set_up.summary)
    _introduce_the_gate(root, folder)
    if proposal.runner:
        note(f"The tests run with {proposal.runner}: {proposal.test_command}")
    if proposal.advice:
        caution(proposal.advice)
    note(
        f"Check test_command in {scenario}, and the setup script in {scenario.with_suffix('') / 'setup.sh'}."
    )
    mine = command_line("trysquare", "mine", scenario)
    note(f"Next, find tasks in the history. It spends no token:\n  {mine}")


@dataclass(frozen=True)
class Project:
    """A folder in a git repository, to which `init` adds one scenario. It need not hold a project yet."""

    folder: Path
    root: Path
    commit: str

    @classmethod
    def around(cls, folder: Path) -> "Project":
        head = head_around(folder)
        if not head:
            raise Refusal(
                f"No git repository is around {folder.resolve()}, so the agent has nothing to work on. "
                "Run this in your repository."
            )
        return cls(folder, *head)

    def scenario(self, name: str) -> Path:
        return self.folder / SCENARIOS / f"{name}.toml"

    @property
    def repo(self) -> str:
        """The repository's name in the config's `[repos]`."""
        config = self.folder / FILE_NAME
        if not config.is_file():
            return "project"
        repos = load_config(config, config).repos
        for name, source in repos.items():
            if source.kind == "local" and Path(source.location) == self.root.resolve():
                return name
        raise Refusal(
            f"{config} does not name this repository. Add it to [repos], under a name that is free, "
            f"as in: {_repository_entry(self.root, self.folder)}"
        )

    def add_scenario(self, name: str, values: Mapping[str, str], more: Mapping[str, str] = {}) -> None:
        """Writes the templates of that name, `more` files by their paths in the project, and a new project's own."""
        if os.path.lexists(self.scenario(name)):
            raise Refusal(
                f"{self.scenario(name)} exists, and was not overwritten. To start again, rename or remove it."
            )
        files = _read(TEMPLATES / name) | dict(more)
        values = {"REPOSITORY": _repository_entry(self.root, self.folder), **values}
        config = self.folder / FILE_NAME
        if config.exists():
            backend = load_config(config, config).isolation.engine
        else:
            files |= _common_files()
            backend = _backend_that_works()
            values["SANDBOX"] = _sandbox_keys(backend)
        values["IMAGE"] = _image_key(backend, self.root, self.commit, self.scenario(name))
        _write(self.folder, files, values)

    def invite_to_rehearse(self, name: str) -> None:
        """`doit run` would measure the project's other scenarios too, and they may cost money."""
        output = self.folder / "experiments"
        run = command_line("trysquare", "run", self.scenario(name), "-o", output, "--repetitions", "2")
        note(f"Rehearse it on the scripted provider, for free:\n  {run}")


def _invite_to_rehearse(folder: Path) -> None:
    enter = "" if folder.resolve() == Path.cwd() else f"{command_line('cd', folder)} && "
    by_doit, by_trysquare = command_line("doit", "run"), command_line("trysquare", "doit", "run")
    note(f"`{enter}{by_doit}` (or `{enter}{by_trysquare}`) measures on the scripted provider, for free.")


def _backend_that_works() -> str | None:
    """An engine counts once it is installed. It may well be stopped now, and a launch says so."""
    with suppress(Refusal):
        sandbox_for(IsolationTable(backend="bwrap", network="provider")).check()
        return "bwrap"
    for engine in ENGINES:
        if shutil.which(engine):
            return engine
    caution(
        "bwrap does not work on this machine, and neither docker nor podman is installed. "
        "So the network stays open, and an agent can look a solution up."
    )
    return None


def _sandbox_keys(backend: str | None) -> str:
    return _CLOSED_SANDBOX.format(backend=backend) if backend else _SANDBOX_ON_OFFER


def _image_key(backend: str | None, root: Path, commit: str, scenario: Path) -> str:
    """Returns the line for a scenario's `[agent]`, after a line break, if the backend needs an image."""
    if backend not in ENGINES:
        return ""
    image = propose_image(root, commit, scenario.resolve().parent)
    note(f"Runs go in {backend} containers. Check that this has the tools of your tests: image = {image}")
    return f"\nimage = {image}  # `setup`, the agent and the tests run in it."


def _common_files() -> dict[str, str]:
    schema = json.dumps(json_schema(ScenarioFile, AGENTS), indent=2) + "\n"
    files = _read(TEMPLATES / "common") | _read(_PACKAGE / "site/default", "site/")
    return files | {f"{SCENARIOS}/scenario.schema.json": schema}


def _gate_files(kind: str) -> dict[str, str]:
    return _read(TEMPLATES / "gate/common") | _read(TEMPLATES / "gate" / kind)


def _gate_values(root: Path, project: Path, proposal: Proposal) -> dict[str, str]:
    """Returns what the pull-request workflow and its scenario must know. Each is quoted, for TOML and YAML alike."""
    repository = Repository(root)
    branch = _default_branch(repository)
    project = project.resolve()
    experiments = Path(os.path.relpath(project / "experiments", root)).as_posix()
    values = {
        "BRANCH": branch,
        "BASE": f"origin/{branch}",
        "EXPERIMENTS": experiments,
        "NOT_EXPERIMENTS": f"!{experiments}/**",
        "ROOT": os.path.relpath(root, (project / SCENARIO).parent),
    }
    quoted = {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
    steps = [*proposal.workflow_steps, "# Install here whatever else your setup script and your tests need."]
    return quoted | {"PACKAGE_MANAGER": indent("\n".join(steps), " " * 6)}


def _gate_size(tasks: int) -> dict[str, str]:
    """Returns a design that is likely to pass a harmless change, and caps that let it run to its end."""
    from trysquare.experiment.sizing import size_gate

    size = size_gate(tasks, _MARGIN, _PRICE_OF_A_RUN)
    return {
        "SIZED_FOR": f"{count(tasks, 'task')} at ${_PRICE_OF_A_RUN:.2f} a run",
        "MARGIN": str(_MARGIN),
        "REPETITIONS": str(size.repetitions),
        "BASELINE_REPETITIONS": str(2 * size.repetitions),  # As many runs as the caps pay for.
        "MAX_COST": str(size.max_cost),
        "MAX_TOKENS": f"{size.most_runs * _TOKENS_OF_A_RUN:_}",
    }


def _default_branch(repository: Repository) -> str:
    """Prefers the remote's own, where a clone recorded it. The current branch may well be a feature's."""
    recorded = repository.text("for-each-ref", "--format=%(symref)", f"{_ORIGIN}HEAD")
    if recorded:
        return recorded.removeprefix(_ORIGIN)
    for name in ("main", "master"):
        if repository.commit(_ORIGIN + name) or repository.commit(name):
            return name
    return repository.text("branch", "--show-current") or "main"


def _introduce_the_gate(root: Path, folder: Path) -> None:
    note(f"To gate pull requests, finish {SCENARIO} and {WORKFLOW}. If not, delete both.")
    if folder.resolve() != root.resolve():
        caution(f"GitHub reads workflows only from {root / '.github/workflows'}. Move the gate's there.")


def _write(folder: Path, files: dict[str, str], values: dict[str, str]) -> None:
    """Each `@NAME@` in a file becomes its value. No file is overwritten."""
    values = {"SANDBOX": _SANDBOX_ON_OFFER, "REQUIREMENT": _requirement()} | values
    kept = [name for name in files if os.path.lexists(folder / name)]
    if len(kept) == len(files):
        raise Refusal(f"{folder.resolve()} already has every file of a project, and none was overwritten.")
    written = sorted(files.keys() - kept)
    differing = []
    for name, template in files.items():
        path = folder / name
        content = re.sub(r"@([A-Z_]+)@", lambda found: values.get(found[1], found[0]), template).encode()
        if name in written:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        elif not _holds(path, content):  # An earlier `init` may have written the very same file.
            differing.append(name)
    note("\n  ".join([f"Wrote {count(len(written), 'file')} in {folder.resolve()}:", *written]))
    if _PAGES_WORKFLOW in written:
        note(
            f"{_PAGES_WORKFLOW} puts the results on GitHub Pages, and only when you start it by hand. "
            "Pages are public, even for a private repository."
        )
    for name in differing:
        note(f"kept as it is: {name}")
    if "trysquare.toml" in kept and not _holds(folder / "trysquare.toml", values["REPOSITORY"].encode()):
        note(f"Its [repos] table needs: {values['REPOSITORY']}")
    if ".gitignore" in kept and not _holds(folder / ".gitignore", b".doit.db*"):
        note("Add .doit.db* to .gitignore.")
    ignored = sorted(files.keys() & set(left_out(folder)))
    if ignored:
        find_the_rule = command_line("git", "check-ignore", "-v", ignored[0])
        note(
            f"git ignores {', '.join(ignored)}. "
            f"In {folder.resolve()}, `{find_the_rule}` names the rule. Remove it."
        )


def _holds(path: Path, content: bytes) -> bool:
    try:
        return content in path.read_bytes()
    except OSError:
        return False


def _read(folder: Path, prefix: str = "") -> dict[str, str]:
    """Reads a folder of templates. One named `dot.x` becomes `.x`, so that it has no effect where it is stored."""
    files = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and "__pycache__" not in path.parts:
            name = re.sub(r"(^|/)dot\.", r"\1.", path.relative_to(folder).as_posix())
            files[prefix + name] = path.read_text("utf-8")
    return files


def _usual_test_command(root: Path) -> str:
    for marker, command in _TEST_COMMANDS.items():
        if (root / marker).exists():
            return command
    if (root / "src").is_dir():
        # A bare pytest would test an installed copy instead of the agent's.
        return "env PYTHONPATH=src python3 -m pytest -q"
    return "python3 -m pytest -q"


def head_around(folder: Path) -> tuple[Path, str] | None:
    """Returns the root and current commit of the repository around a folder that may not exist yet."""
    existing = folder.resolve()
    while not existing.is_dir():
        existing = existing.parent
    head = head_of(existing)
    if head:
        return head
    for place in (existing, *existing.parents):
        if (place / ".git").exists():
            raise Refusal(
                f"git finds no commit in {place}, so there is nothing to measure. "
                "Commit your code, or mend what `git log` reports there."
            )
    return None


def _repository_entry(root: Path, folder: Path) -> str:
    return f"project = {json.dumps(os.path.relpath(root, folder.resolve()), ensure_ascii=False)}"


def _requirement() -> str:
    """Returns where this trysquare came from, if a workflow can reach that. A bare name may be another project's."""
    with suppress(PackageNotFoundError, LookupError, ValueError):
        origin = json.loads(distribution("trysquare").read_text("direct_url.json") or "{}")
        url = urlsplit(origin["url"])
        if url.scheme == "https" and not url.username:
            return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"
    return ""
