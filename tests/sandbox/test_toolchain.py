"""With `toolchain = "path"` the agent has its user's programs, less their logins and the project."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.conftest import REAL_ENVIRONMENT, program
from tests.lab import git, write
from tests.sandbox.conftest import printed_by, printing, put_on_path
from tests.solved_lab import SolvedLab

READS_ITS_LIBRARY = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../lib/version"\n'


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def test_programs_start_however_they_were_installed(sandboxed, home, tmp_path_factory):
    nvm = home / ".nvm/versions/node/v26.1.0"
    write(nvm, {"bin/node": READS_ITS_LIBRARY, "lib/version": "node 26\n"})
    pnpm = nvm / "lib/node_modules/pnpm"
    write(pnpm, {"bin/pnpm.cjs": READS_ITS_LIBRARY, "lib/version": "pnpm 10\n"})
    link(nvm / "bin/pnpm", "../lib/node_modules/pnpm/bin/pnpm.cjs")

    python = home / ".local/share/uv/python/cpython-3.14"
    write(python, {"bin/python3": READS_ITS_LIBRARY, "lib/version": "python 3.14\n"})
    tool = home / ".local/share/uv/tools/ruff"
    link(tool / "bin/python", python / "bin/python3")
    write(tool, {"bin/ruff": f"#!{tool}/bin/python\n"})
    link(home / ".local/bin/ruff", tool / "bin/ruff")

    mise = home / ".local/share/mise"
    write(mise, {"installs/bun/1/bin/bun": printing("bun 1")})
    write(
        home, {".local/bin/mise": '#!/bin/sh\nexec "$HOME"/.local/share/mise/installs/"${0##*/}"/1/bin/*\n'}
    )
    link(mise / "shims/bun", home / ".local/bin/mise")

    cache = tmp_path_factory.mktemp("hostedtoolcache")
    write(cache, {"uv/0.9/x86_64/uv": printing("uv 0.9")})
    write(cache, {"zig-0.14/zig": '#!/bin/sh\ncat "${0%/*}/version"\n', "zig-0.14/version": "zig 0.14\n"})
    write(home, {"bin/zig": f'#!/bin/sh\nexec {cache}/zig-0.14/zig "$@"\n'})
    link(home / "current", nvm)
    put_on_path(
        home / "current/bin", home / ".local/bin", mise / "shims", cache / "uv/0.9/x86_64", home / "bin"
    )

    printed = printed_by(sandboxed, "node; pnpm; ruff; bun; uv; zig")

    assert printed == ["node 26", "pnpm 10", "python 3.14", "bun 1", "uv 0.9", "zig 0.14"]


@pytest.mark.parametrize(("manager", "name"), [("rustup", "cargo"), ("pyenv", "python3")])
def test_a_real_version_manager_starts_the_same_version(sandboxed, manager, name):
    if not shutil.which(manager, path=REAL_ENVIRONMENT["PATH"]):
        pytest.skip(f"{manager} is not installed")
    real_home = Path(REAL_ENVIRONMENT["HOME"])
    os.environ["RUSTUP_HOME"] = REAL_ENVIRONMENT.get("RUSTUP_HOME", str(real_home / ".rustup"))
    pyenv = Path(REAL_ENVIRONMENT.get("PYENV_ROOT", real_home / ".pyenv"))
    folder = Path(program(manager)).parent if manager == "rustup" else pyenv / "shims"
    put_on_path(folder)
    with os.popen(f"{name} --version") as outside:
        version = outside.read().strip()

    assert printed_by(sandboxed, f"command -v {name}; {name} --version") == [str(folder / name), version]


def test_no_login_and_nothing_else_of_the_home_is_shown(sandboxed, home):
    programs = [".cargo/bin/cargo", ".local/bin/uv", "bin/hello", "stray", "Downloads/once", "node/bin/node"]
    programs += [".pyenv/shims/pip", "Documents/work/notes-tool"]
    private = [".npmrc", ".cargo/credentials.toml", ".cargo/registry/src/app/lib.rs", "Downloads/tax.pdf"]
    private += [".local/share/uv/credentials/credentials.toml", ".local/share/keyrings/login", "bin/.env"]
    private += ["node/etc/npmrc", "node/lib/node_modules/npm/npmrc", ".pyenv/versions/3.12/pip.conf"]
    private += ["Documents/work/plan.txt", "lib/diary.txt"]
    write(home, dict.fromkeys(programs, printing("started")))
    write(home, dict.fromkeys(private, "PRIVATE\n"))
    link(home / "bin/once", home / "Downloads/once")
    link(home / "bin/notes-tool", home / "Documents/work/notes-tool")
    put_on_path(
        home, *(home / name for name in (".cargo/bin", ".local/bin", "bin", "node/bin", ".pyenv/shims"))
    )

    starts = "; ".join(Path(name).name for name in programs)
    printed = printed_by(sandboxed, f"{starts}; grep -Rls PRIVATE {home} ~")

    assert printed == ["started"] * len(programs)


def test_of_a_folder_that_is_no_installation_only_the_programs_are_shown(sandboxed, home):
    programs = ["bin/hello", "dotfiles/bin/sync-all", "work/deploy", ".claude/status", "maven/bin/mvn"]
    private = ["bin/.git/config", "bin/token.txt", "bin/unpacked/notes.txt", "work/client/plan.txt"]
    private += ["dotfiles/bin/token.txt", "dotfiles/conf/hosts.yml", "dotfiles/ssl/key.pem"]
    private += [".claude/projects/session.jsonl", "maven/conf/settings.xml"]
    write(home, dict.fromkeys(programs, printing("started")))
    write(home, dict.fromkeys(private, "PRIVATE\n"))
    write(home, {"maven/boot/loader.jar": ""})
    write(home / "bin/unpacked/tool", {"bin/tool": READS_ITS_LIBRARY, "lib/version": "started\n"})
    link(home / "bin/tool", "unpacked/tool/bin/tool")
    link(home / ".local/bin", home / "dotfiles/bin")
    folders = [home / name for name in ("bin", ".local/bin", "work", ".claude", "maven/bin")]
    put_on_path(".", "", "/", home.parent, *folders)

    starts = "; ".join(Path(name).name for name in programs)
    printed = printed_by(sandboxed, f"{starts}; tool; grep -Rls PRIVATE {home} ~")

    assert printed == ["started"] * 6


def test_bind_shows_the_rest_of_such_a_folder(sandboxed, home):
    write(home / "bin", {"hello": '#!/bin/sh\ncat "${0%/*}/greeting"\n', "greeting": "started\n"})
    put_on_path(home / "bin")
    sandboxed.config["isolation"]["bind"] = [str(home / "bin")]

    assert printed_by(sandboxed, "hello") == ["started"]


@pytest.mark.parametrize(("settings", "is_shown"), [("[tools]", True), ("[env]", False)])
def test_mises_settings_are_shown_only_if_they_just_choose_versions(sandboxed, home, settings, is_shown):
    write(home, {".local/bin/mise": printing(""), ".config/mise/config.toml": f'{settings}\nnode = "26"\n'})
    put_on_path(home / ".local/bin")

    printed = printed_by(sandboxed, "echo start; grep -s node ~/.config/mise/config.toml")

    assert ('node = "26"' in printed) is is_shown


def test_no_copy_of_the_project_is_shown(sandboxed, home):
    lab = sandboxed
    lab.commit({"calc/__init__.py": "", "package.json": '{"name": "@acme/calc"}'})
    lab.commit({"bin/calc": printing("ANSWER"), "lib/calc.py": "ANSWER\n"}, tag="v2")
    git(home, "clone", "-q", lab.repo, "second-clone")
    git(home, "clone", "-q", lab.repo, "tools/bin/third-clone")
    write(
        home, {".local/share/pnpm/pnpm": printing(""), ".local/share/pnpm/store/v10/files/ab/cd": "ANSWER\n"}
    )
    put_on_path(home / ".local/share/pnpm")
    write(home / "tools/lib", {"python3.12/site-packages/app.py": "ANSWER\n"})
    write(lab.repo, {".venv/bin/check": printing("ANSWER")})
    link(home / ".local/bin/linked", lab.repo / "bin/calc")
    write(home / "tools", {"bin/tool": printing("started")})
    write(home / "tools/lib", {"python3.12/site-packages/calc/__init__.py": "ANSWER\n"})
    write(home / "tools/lib", {"node_modules/@acme/calc/index.js": "ANSWER\n"})
    put_on_path(lab.repo / ".venv/bin", home / "second-clone/bin", home / ".local/bin", home / "tools/bin")

    script = f"tool; command -v calc check linked; grep -Rls ANSWER {home} {lab.repo}"

    assert printed_by(lab, script) == ["started"]


@pytest.mark.parametrize(
    "manifest", [{"package.json": '{"name": "calc"}'}, {"pyproject.toml": '[project]\nname = "calc"\n'}]
)
def test_a_copy_without_the_projects_history_is_not_shown(sandboxed, home, manifest):
    lab = sandboxed
    lab.commit(manifest | {"calc.py": ""})
    lab.commit({"bin/calc": printing("ANSWER"), "lib/calc.py": "ANSWER\n"}, tag="v2")
    git(home, "clone", "-q", "--depth=1", lab.repo.as_uri(), "shallow")
    git(lab.repo, "checkout-index", "--all", f"--prefix={home}/unpacked/")
    git(lab.repo, "worktree", "add", "-q", home / "tools/lib/worktree", "v2")
    write(home / "tools", {"bin/tool": printing("started")})
    write(home / "tools/lib", {"python3.12/site-packages/__pycache__/calc.cpython-312.pyc": "ANSWER\n"})
    if "package.json" in manifest:
        write(home / "tools/lib", {"node_modules/@acme/cli/node_modules/calc/index.js": "ANSWER\n"})
    put_on_path(home / "shallow/bin", home / "unpacked/bin", home / "tools/bin")

    assert printed_by(lab, f"tool; grep -Rls ANSWER {home}") == ["started"]


@pytest.mark.parametrize("backend", ["bwrap", "none"])
def test_the_trees_programs_come_first_and_trysquares_own_are_absent(sandboxed, backend):
    lab = sandboxed
    lab.config["isolation"] = {"backend": backend, "toolchain": "path"}
    lab.commit({"tools/pytest": printing("of the tree")})
    lab.scenario["task"]["path"] = ["not/there", "./tools/"]

    printed = printed_by(lab, "cd /; pytest; echo $PATH")

    assert printed[0] == "of the tree"
    assert str(Path(sys.prefix, "bin")) not in printed[1].split(":")


@pytest.mark.slow
def test_the_tests_and_the_setup_run_on_the_same_node(tmp_path, home):
    program("bwrap")
    write(home, {"node/bin/node": printing("v26.1.0")})
    put_on_path(home / "node/bin")
    check = '#!/bin/sh\n[ "$(node)" = "$(cat built-for)" ] && grep -q "a + b" calc.py\n'
    lab = SolvedLab(tmp_path, before={"tools/check": check})
    lab.config["isolation"] = {"backend": "bwrap", "network": "provider", "toolchain": "path"}
    lab.write({"setup.sh": "#!/bin/sh\nnode > built-for\n"})
    lab.task |= {"setup": "setup.sh", "path": ["tools"], "test_command": "check"}
    lab.validator('return {"by_script": run.tests()}')
    lab.scenario["validation"].append({"mode": "script", "command": "score.py", "metrics": ["by_script"]})

    lab.run()

    assert lab.row()["metrics"]["solved"] is True
    assert lab.row()["metrics"]["by_script"] is True


def test_a_config_without_the_key_shows_only_the_system(sandboxed, home):
    del sandboxed.config["isolation"]["toolchain"]
    write(home, {"tools/bin/tool": printing("started")})
    put_on_path(home / "tools/bin")

    assert printed_by(sandboxed, "command -v tool; echo $PATH") == [os.environ["PATH"]]
    assert "toolchain" not in sandboxed.ledger


def test_a_matrix_never_mixes_two_toolchains_or_two_paths(sandboxed):
    lab = sandboxed
    lab.run()
    assert lab.ledger["toolchain"] == "path"
    assert lab.configuration()["toolchain"] == "path"

    lab.scenario["task"]["path"] = ["tools"]
    assert "its path was unset and is tools" in lab.run("--repetitions", 2, "--extend", status=1)

    del lab.scenario["task"]["path"], lab.config["isolation"]["toolchain"]
    assert "Restore isolation.toolchain" in lab.run("--repetitions", 2, "--extend", status=1)


@pytest.mark.parametrize("folder", ["/usr/bin", "../bin", "~/bin", "a:b", "$HOME/bin"])
def test_a_path_outside_the_tree_is_refused(lab, folder):
    lab.scenario["task"]["path"] = [folder]

    assert "expected one folder inside the repository" in lab.cli("validate", lab.path, status=1)
