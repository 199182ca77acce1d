"""The fixtures that tests of the site share."""

import contextlib
import functools
import http.server
import shutil
import threading
from pathlib import Path

import pytest
from built import HTML
from playwright.sync_api import sync_playwright

#: A full Chromium draws its own toolbar for every context, at a second or two each.
LEAN = ["--disable-features=InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup"]
LEAN += ["--disable-gpu"]  # Emulating one is slower than drawing without.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """What needs no built site here builds its own, or starts a browser."""
    for item in items:
        here = Path(__file__).parent in item.path.parents
        if here and not item.get_closest_marker("site"):
            item.add_marker(pytest.mark.slow)


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def base():
    """The built site's address, on a sub-path."""
    handler = functools.partial(QuietHandler, directory=HTML.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{HTML.name}"
        server.shutdown()


@pytest.fixture(scope="session")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=LEAN)
        yield launched
        launched.close()


@pytest.fixture(scope="session")
def visit(browser):
    """Open a page, and fail on any error or any request outside its site."""

    @contextlib.contextmanager
    def opened(site, name, width=1280, **options):
        problems = []

        def refuse(route):
            problems.append(f"outside request: {route.request.url}")
            route.abort()

        with browser.new_context(
            viewport={"width": width, "height": 844}, **options
        ) as context:
            page = context.new_page()
            page.route(lambda url: not url.startswith(f"{site}/"), refuse)
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.on(
                "console",
                lambda line: line.type == "error" and problems.append(line.text),
            )
            assert page.goto(f"{site}/{name}").ok
            yield page
        assert problems == []

    return opened
