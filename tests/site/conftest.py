import functools
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.conftest import program
from tests.site.archives import cut_short, edit, make_matrix, pi_session, put
from tests.site.pages import AGENT_TEXT, ODD_CELLS, build

PATIENCE = 60_000
"""In milliseconds. Only a failing test or a very busy machine waits that long."""
VIEWS = {
    "phone-light": (390, 844, "light"),
    "phone-dark": (390, 844, "dark"),
    "desktop-light": (1280, 900, "light"),
    "desktop-dark": (1280, 900, "dark"),
}


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """One site with every kind of matrix, for the tests that only read it."""
    root = tmp_path_factory.mktemp("site")
    archive = root / "experiments"
    main = make_matrix(archive, "main", session=pi_session, provider="scripted")
    put(main / "synthesis_ref-same.md", "")
    make_matrix(archive, "main", repetitions=1, provider="scripted")
    make_matrix(archive, "tasks", cells=("base", "rule"), tasks=("parse", "cache"))
    make_matrix(archive, "odd", cells=ODD_CELLS, repetitions=1, text=AGENT_TEXT)
    make_matrix(archive, "oddpi", cells=("base",), repetitions=1, text=AGENT_TEXT, session=pi_session)
    long_names = [f"+careful ticket +rules in AGENTS.md / thinking level {n}" for n in range(11)]
    make_matrix(archive, "wide", long_names, 1, metrics=[f"metric_with_a_long_name_{n}" for n in range(19)])
    cut_short(make_matrix(archive, "partial", repetitions=2))
    secret_cells = ("plainarm", "treatedarm")
    make_matrix(archive, "form", secret_cells, 2, form=["good"], session=pi_session)
    half = make_matrix(archive, "halfform", secret_cells, 2, form=["good"])
    cut_short(half, "no room in /work/plainarm")
    edit(half / "measures.json", lambda rows: [row["metrics"].update(good=True) for row in rows])
    large = make_matrix(archive, "large", cells=("base",), repetitions=1)
    put(next(large.rglob("diff.patch")), b"diff --git a/x b/x\n@@ -0,0 +1 @@\n" + b"+123456789\n" * 2_000_000)
    return build(archive, root / "www/team/results")


@pytest.fixture(scope="module")
def browser():
    """For a module only, since Playwright holds the thread's event loop."""
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    chromium = program("chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=chromium, args=quiet, env={"PATH": "/usr/bin:/bin"}
        )
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """Fails its test on any outside request, failed request, console error or dialog."""
    faults = []

    def only_local(route):
        faults.append(f"requested {route.request.url}")
        route.abort()

    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(PATIENCE)
        expect.set_options(timeout=PATIENCE)
        context.route(re.compile(r"^(?!file:|data:|http://127\.0\.0\.1:)"), only_local)
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("response", lambda response: response.status >= 400 and faults.append(response.url))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield page
    assert faults == []


@pytest.fixture(params=VIEWS)
def view(request, page):
    """The page in each of the four views. What the test leaves open must not be wider than the screen."""
    width, height, scheme = VIEWS[request.param]
    page.set_viewport_size({"width": width, "height": height})
    page.emulate_media(color_scheme=scheme)
    yield page
    folder = request.config.getoption("--screenshots")
    if folder:
        page.screenshot(path=f"{folder}/{request.node.name}.png")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.fixture
def served(site):
    """The site's address under a sub-path of a loopback server."""

    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=site.out.parents[1])
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/team/results/"
        server.shutdown()


@pytest.fixture(params=[("file", 1280, "light"), ("sub-path", 390, "dark")], ids=lambda each: each[0])
def visit(request, page, site):
    """Opens a page from disk on a desktop, or from a server on a phone. It must not be wider than either."""
    way, width, scheme = request.param
    root = f"{site.out.as_uri()}/" if way == "file" else request.getfixturevalue("served")
    page.set_viewport_size({"width": width, "height": 900})
    page.emulate_media(color_scheme=scheme)
    yield lambda name: page.goto(root + name)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
