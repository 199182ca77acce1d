"""The built site in Chromium, served from a sub-path."""

import contextlib
import functools
import http.server
import shutil
import threading
from urllib.parse import quote

import pytest
from axe_playwright_python.sync_playwright import Axe
from built import HTML, PAGES
from playwright.sync_api import expect, sync_playwright

import optrail

pytestmark = pytest.mark.site


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def base():
    handler = functools.partial(QuietHandler, directory=HTML.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{HTML.name}"
        server.shutdown()


@pytest.fixture(scope="module")
def visit():
    """Open a page, and fail on any error or any request outside its site."""
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip("Chromium is not installed")

    @contextlib.contextmanager
    def opened(site, name, width=1280, **options):
        problems = []

        def guard(route):
            if route.request.url.startswith(f"{site}/"):
                route.continue_()
            else:
                problems.append(f"outside request: {route.request.url}")
                route.abort()

        with browser.new_context(
            viewport={"width": width, "height": 844}, **options
        ) as context:
            page = context.new_page()
            page.route("**/*", guard)
            page.on("pageerror", lambda error: problems.append(str(error)))
            page.on(
                "console",
                lambda line: line.type == "error" and problems.append(line.text),
            )
            assert page.goto(f"{site}/{name}").ok
            yield page
        assert problems == []

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield opened
        browser.close()


SMALLEST_DIAGRAM_TEXT = """Math.min(99,
    ...[...document.querySelectorAll(".optrail svg text")]
        .map(text => text.getAttribute("font-size") * text.getScreenCTM().a))"""


def assert_reads_well(page):
    assert (
        page.evaluate("document.documentElement.scrollWidth")
        <= page.viewport_size["width"]
    )
    assert page.evaluate(SMALLEST_DIAGRAM_TEXT) >= 11
    violations = Axe().run(page).response["violations"]
    serious = [v for v in violations if v["impact"] in ("serious", "critical")]
    assert [
        (v["id"], v["nodes"][0]["html"], v["nodes"][0]["failureSummary"])
        for v in serious
    ] == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [390, 1280])
@pytest.mark.parametrize("name", PAGES)
def test_every_page(visit, base, name, width, scheme):
    with visit(base, f"{name}.html", width, color_scheme=scheme) as page:
        assert_reads_well(page)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_html_report(visit, walk, tmp_path, scheme):
    (tmp_path / "report.html").write_text(
        optrail.inspect(walk.pte, kernels="quantized").to_html()
    )
    with visit(tmp_path.as_uri(), "report.html", 390, color_scheme=scheme) as page:
        assert_reads_well(page)


def test_a_phone_shows_both_kernel_lists_without_scrolling(visit, base):
    with visit(base, "tutorials/follow/5_kernels.html", 390) as page:
        cells = page.locator(".optrail tbody td:nth-last-child(-n + 2)")
        edges = cells.evaluate_all(
            "all => all.map(c => c.getBoundingClientRect().right)"
        )
        assert len(edges) > 24 and 0 < min(edges) <= max(edges) <= 390


def results(page):
    expect(page.locator(".search-summary")).to_contain_text(
        "Search finished", timeout=30_000
    )
    links = page.locator("ul.search li > a").evaluate_all(
        "all => all.map(a => a.getAttribute('href'))"
    )
    return [link.partition(".html")[0] for link in links]


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("lstm functions.yaml", "tutorials/follow/5_kernels"),
        ("export_for_training", "tutorials/follow/1_export"),
        ("Missing out variants", "errors"),
        ("_thnn_fused_lstm_cell", "tutorials/elsewhere/3_dispatcher"),
    ],
)
def test_search(visit, base, query, wanted):
    with visit(base, f"search.html?q={quote(query)}") as page:
        assert wanted in results(page)[:3]


def test_every_error_message_is_found_by_pasting_it(visit, base):
    with visit(base, "errors.html") as page:
        messages = page.locator(
            "p.optrail-detail:has-text('Message:')"
        ).all_inner_texts()
        messages += page.locator(".cell_output pre").all_inner_texts()
        assert len(messages) > 15
        for message in messages:
            page.goto(f"{base}/search.html?q={quote(message.removeprefix('Message:'))}")
            assert "errors" in results(page)[:3], message


def test_the_site_and_its_search_work_from_files(visit):
    with visit(HTML.as_uri(), "tutorials/cortex_m4/1_cost.html") as page:
        assert page.locator("img.sphx-glr-single-img").evaluate(
            "image => image.naturalWidth"
        )
        page.fill("input.sidebar-search", "unrolling")
        page.press("input.sidebar-search", "Enter")
        assert "glossary" in results(page)


def test_a_copy_button_copies_the_recipe(visit, base):
    with visit(
        base, "index.html", permissions=["clipboard-read", "clipboard-write"]
    ) as page:
        page.locator("button.copybtn").first.click()
        assert page.evaluate("navigator.clipboard.readText()").startswith(
            "import torch\nfrom executorch"
        )


def test_the_catalogue_is_small_filters_and_links_to_rows(visit, base):
    with visit(base, "catalogue.html") as page:
        sizes = (
            "performance.getEntries().reduce((sum, e) => sum + "
            "(e.decodedBodySize || 0), 0)"
        )
        assert 100_000 < page.evaluate(sizes) < 1_000_000
        names = page.locator("#catalogue tbody tr:not([hidden]) a")
        page.locator("#catalogue-text").press_sequentially("aten::LSTM")
        assert "lstm.input" in names.all_inner_texts()
        assert all("lstm" in name for name in names.all_inner_texts())
        page.fill("#catalogue-text", "sort")
        page.check("#catalogue-gaps")
        assert names.all_inner_texts() == ["sort.default"]
        page.locator("p a[href='#op-avg_pool3d.default']").click()
        expect(page.locator("tr[id='op-avg_pool3d.default']")).to_be_in_viewport()


def test_the_catalogue_reads_without_javascript(visit, base):
    with visit(
        base, "catalogue.html#op-tanh.default", java_script_enabled=False
    ) as page:
        expect(page.locator("tr[id='op-tanh.default']")).to_be_visible()
        expect(page.locator("#catalogue-text")).to_be_hidden()
