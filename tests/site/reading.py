"""What makes a page in the browser readable."""

from axe_playwright_python.sync_playwright import Axe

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
