"""pi as a program: finding it, on PATH or else in the cache, and having it export sessions as pages."""

import base64
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from trysquare.agents import install
from trysquare.agents.protocol import Program
from trysquare.agents.sessions import without_prompt_marks

_MARK = b"trysquare: "
_BOOKKEEPING = ("NODE_OPTIONS", "PWD", "OLDPWD", "SHLVL", "_")

PACKAGE = "@earendil-works/pi-coding-agent"
DEFAULT_VERSION = "1.10.0"


def on_path() -> Program | None:
    """The pi on PATH, seen through what launches it: its installer's script, or a version manager's shim.

    A launcher reads files of the operator's home, which a sandbox hides, and a shim picks a version by the folder
    that it starts in, which would be the agent's tree. So runs start the Node and the script that it ends at.
    """
    path = shutil.which("pi")
    version = install.version_of(path) if path else None
    if not path or not version:
        return None
    started = _how_it_starts(path)
    if not started:
        # A shim is one program under many names, and goes by the name that it is called.
        called = os.path.abspath(path)
        return Program(version, (called,), (called, str(_installation(Path(path).resolve()))))
    entry, *flags, _ = started["argv"]
    script, node = Path(entry).resolve(), Path(started["node"][0])
    added = {}
    for name, value in started["env"].items():
        is_bookkeeping = name.startswith("_") or name in _BOOKKEEPING
        if value != os.environ.get(name) and not is_bookkeeping:
            added[name] = value
    folders = (str(_runtime(node)), str(_installation(script)))
    return Program(version, (*started["node"], str(script), *flags), folders, added)


def _how_it_starts(path: str) -> dict[str, Any] | None:
    """The Node, arguments and variables that pi ends up with. None for a pi that is a native program."""
    preload = json.dumps(str(Path(__file__).with_name("reveal.cjs")), ensure_ascii=False)
    env = os.environ | {"NODE_OPTIONS": f"{os.environ.get('NODE_OPTIONS', '')} --require {preload}"}
    found = None
    try:
        printed = subprocess.check_output(
            [path, "--version"], env=env, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=60
        )
        # A launcher may run Node itself, before the one that is pi.
        for line in printed.splitlines():
            if line.startswith(_MARK):
                started = json.loads(line.removeprefix(_MARK))
                if len(started["argv"]) > 1 and started["argv"][-1] == "--version":
                    found = started
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return found


def _installation(program: Path) -> Path:
    """The folder that holds a program and its dependencies."""
    for folder in reversed(program.parents):
        if folder.name == "node_modules":
            return folder
    return program.parent


def _runtime(node: Path) -> Path:
    """Node's prefix, for its libraries, unless that is a folder such as ~/.local, which holds much else."""
    prefix = node.parents[1]
    return node if Path.home().is_relative_to(prefix) or prefix == Path.home() / ".local" else prefix


def locate(version: str | None) -> Program:
    if found := at_hand(version):
        return found
    version = version or DEFAULT_VERSION
    return _cached(version, install.package(PACKAGE, version), install.node())


def locate_for(platform: str, version: str) -> Program:
    return _cached(version, install.package(PACKAGE, version, platform), install.node(platform))


def at_hand(version: str | None) -> Program | None:
    """The pi on PATH if it will do, or else the cache's. It installs nothing."""
    found = on_path()
    if found and version in (None, found.version):
        return found
    version = version or DEFAULT_VERSION
    package = install.package_at_hand(PACKAGE, version)
    if not package:
        return None
    node = install.node_at_hand()
    return _cached(version, package, node) if node else None


def _cached(version: str, package: Path, node: Path) -> Program:
    entry = package / json.loads((package / "package.json").read_bytes())["bin"]["pi"]
    return Program(version, (str(node), str(entry)), (str(node.parents[1]), str(package.parents[1])))


def environment(agent_directory: Path) -> dict[str, str]:
    """The variables that make pi keep to an agent directory."""
    return {
        "PI_CODING_AGENT_DIR": str(agent_directory),
        "PI_OFFLINE": "1",
        # Each call has its own temporary folder, where Node would compile pi afresh.
        "NODE_COMPILE_CACHE": str(install.cache() / "compiled"),
    }


def bundled(folder: Path, name: str, settings: object) -> str:
    """Copies an extension from beside this file into a folder, with its settings on top, and gives its path."""
    source = Path(__file__).with_name(f"{name}.js").read_text("utf-8")
    path = folder / f"{name}.js"
    path.write_text(f"const settings = {json.dumps(settings)};\n{source}", "utf-8")
    return str(path)


_SESSION = re.compile(rb'<script id="session-data"[^>]*>([^<]*)')
_WORTH_SHARING = 200
"""Starting a process costs as much as exporting 80 sessions."""
_LEGIBLE_THEME = "dark"
"""pi's default theme follows the terminal, and with none it is dim grey and purple on black."""
# pi's script folds its blocks with inline handlers, so those are allowed. Nothing may leave the page.
_POLICY = (
    b'<meta http-equiv="Content-Security-Policy" content="'
    b"default-src 'none'; img-src data:; base-uri 'none'; "
    b"form-action 'none'; script-src 'self' file: 'unsafe-inline'; style-src 'self' file: 'unsafe-inline'\">"
    b'<link rel="icon" href="data:,">'
)
_IMAGES_AS_TEXT = (
    b'<script id="images-as-text">window.marked?.use({walkTokens(token) {'
    b'if (token.type === "image") Object.assign(token, {type: "codespan", text: token.raw})}})</script>'
)


class PiExporter:
    """Has pi itself render sessions, so that the pages never drift from its format."""

    def at_hand(self, version: str | None) -> Program | None:
        return at_hand(version)

    def export(self, program: Program, pages: Mapping[Path, Path], for_site: bool) -> list[Path]:
        return _export(program, pages, _LEGIBLE_THEME if for_site else "")

    def guarded(self, page: bytes) -> bytes:
        """pi would fetch any image that an agent wrote in Markdown. On this page it stays text."""
        if _POLICY in page[:2000]:
            return page
        before, tag, main_script = page.rpartition(b"\n  <script>")
        if tag:
            page = before + _IMAGES_AS_TEXT + tag + main_script
        return page.replace(b"<head>", b"<head>" + _POLICY, 1)

    def headed(self, page: bytes, title: bytes, banner: bytes) -> bytes:
        anchor = b'<main id="content">' if b'<main id="content">' in page else b"<body>"
        titled = page.replace(b"<title>Session Export</title>", b"<title>%s</title>" % title, 1)
        return titled.replace(anchor, anchor + banner, 1)

    def embedded_session(self, page: bytes) -> bytes:
        found = _SESSION.search(page)
        with suppress(ValueError):
            return base64.b64decode(found[1]) if found else b""
        return b""

    def with_session_edited(self, page: bytes, edit: Callable[[bytes], bytes]) -> bytes:
        found = _SESSION.search(page)
        session = self.embedded_session(page) if found else b""
        if not found or not session:
            return page
        return page[: found.start(1)] + base64.b64encode(edit(session)) + page[found.end(1) :]


def _export(program: Program, pages: Mapping[Path, Path], theme: str) -> list[Path]:
    with tempfile.TemporaryDirectory() as folder:
        env = {"PATH": os.environ.get("PATH", ""), "HOME": folder, "PI_OFFLINE": "1"}
        # pi rewrites a session that it finds old or cut, so it only ever sees copies.
        pairs = []
        for number, session in enumerate(pages):
            copy = os.path.join(folder, f"{number}.jsonl")
            Path(copy).write_bytes(without_prompt_marks(session.read_bytes()))
            pairs.append((copy, f"{copy}.html"))
        # One process for all is hundreds of times faster, but its entry is not public: the command backs it.
        if module := _export_module(program):
            batch = [program.argv[0], str(Path(__file__).with_name("export.cjs")), str(module), theme]
            _in_shares(batch, pairs, env, folder)
        failed = []
        for session, (copy, page) in zip(pages, pairs, strict=True):
            if not os.path.exists(page):
                command = [*program.argv, "--export", copy, page]
                subprocess.run(command, input=b"", env=env, cwd=folder, capture_output=True)
            if os.path.exists(page):
                pages[session].parent.mkdir(parents=True, exist_ok=True)
                shutil.move(page, pages[session])
            else:
                failed.append(session)
        return failed


def _in_shares(argv: list[str], pairs: list[tuple[str, str]], env: dict[str, str], folder: str) -> None:
    """Exporting is nearly half of a site's build, so two processes share a large batch."""

    def export(share: list[tuple[str, str]]) -> None:
        subprocess.run(argv, input=json.dumps(share).encode(), env=env, cwd=folder, capture_output=True)

    shares = [pairs[::2], pairs[1::2]] if len(pairs) > _WORTH_SHARING else [pairs]
    with ThreadPoolExecutor() as pool:
        list(pool.map(export, shares))


def _export_module(program: Program) -> Path | None:
    """The module that pi exports with, which lies near its script."""
    scripts = [Path(word) for word in program.argv if word.endswith(".js")]
    for folder in scripts[0].parents[:2] if scripts else ():
        module = folder / "core/export-html/index.js"
        if module.exists():
            return module
    return None
