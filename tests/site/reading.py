"""What makes a page in the browser readable."""

from axe_playwright_python.sync_playwright import Axe

SMALLEST_DIAGRAM_TEXT = """Math.min(99,
    ...[...document.querySelectorAll(".optrail svg text")]
        .map(text => text.getAttribute("font-size") * text.getScreenCTM().a))"""
CUT_OFF = """[...document.querySelectorAll(".table-wrapper, .command-help")]
    .filter(box => box.scrollWidth > box.clientWidth + 1)
    .map(box => box.innerText.slice(0, 80))"""
#: The rules of axe whose result can change with the colour scheme, or with the width.
COLOUR_RULES = ["color-contrast", "link-in-text-block"]
LAYOUT_RULES = ["scrollable-region-focusable"]


def assert_fits(page):
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(SMALLEST_DIAGRAM_TEXT) >= 11
    assert page.evaluate(CUT_OFF) == []


def assert_accessible(page, within="html", rules=None):
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    options = {"resultTypes": ["violations"]} | ({"runOnly": rules} if rules else {})
    violations = page.evaluate(
        "async call => (await axe.run(...call)).violations", [within, options]
    )
    serious = [v for v in violations if v["impact"] in ("serious", "critical")]
    assert [
        (v["id"], v["nodes"][0]["html"], v["nodes"][0]["failureSummary"])
        for v in serious
    ] == []


def assert_reads_well(page):
    assert_fits(page)
    assert_accessible(page)


def change(page, width, scheme):
    """Another screen for the page that is open, with nothing left in mid-change."""
    page.add_style_tag(content="*, ::before, ::after { transition: none !important }")
    page.set_viewport_size({"width": width, "height": 844})
    page.emulate_media(color_scheme=scheme)
