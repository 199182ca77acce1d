"""What makes a page in the browser readable."""

from axe_playwright_python.sync_playwright import Axe

SMALLEST_DIAGRAM_TEXT = """Math.min(99,
    ...[...document.querySelectorAll("article svg text")]
        .map(text => text.getAttribute("font-size") * text.getScreenCTM().a))"""
TALLEST_PANE = """Math.max(0,
    ...[...document.querySelectorAll(".optrail-pane pre")].map(p => p.clientHeight))"""
CUT_OFF = """[...document.querySelectorAll(".table-wrapper, .command-help")]
    .filter(box => box.scrollWidth > box.clientWidth + 1)
    .map(box => box.innerText.slice(0, 80))"""
#: Where a row is stacked, a first cell that does not say what it is.
UNNAMED = """[...document.querySelectorAll("article table:not(#catalogue *)")]
    .map(t => [t.querySelector("th")?.textContent.trim(), t.querySelector("td")])
    .filter(([name, cell]) => name && cell?.textContent.trim()
        && getComputedStyle(cell.parentNode).display === "flex"
        && !getComputedStyle(cell, "::before").content.includes(name))
    .map(([name]) => name)"""
# What axe says of a copy, it has said of the original: rows from one template, words
# in the same colours, and the menus, which have their own test.
DROP_REPEATS = """() => {
    const repeats = "tbody tr:nth-child(n + 101), .sidebar-tree, .toc-tree";
    document.querySelectorAll(repeats).forEach(element => element.remove());
    const look = e =>
        e ? [e.tagName, e.className, e.style.cssText, look(e.parentElement)] : "";
    const seen = new Set();
    for (const word of document.querySelectorAll("pre span[class]:not(:has(*))")) {
        const key = String(look(word));
        if (seen.has(key) && word.attributes.length === 1)
            word.replaceWith(word.textContent);
        seen.add(key);
    }
    document.body.normalize();
}"""
# Contrast is axe's slowest rule, and the same for all text that is styled alike. This
# empties the text whose look is known, and returns the looks that are new.
DROP_KNOWN_LOOKS = """known => {
    const look = e => e.matches("article") ? "" : look(e.parentElement) + "/"
        + [e.tagName, e.className, e.style.cssText, e.getAttribute("fill")];
    const seen = new Set(known);
    for (const element of document.querySelectorAll("article :not(script, style)")) {
        const texts = [...element.childNodes]
            .filter(node => node instanceof Text && /\\w\\w/.test(node.data));
        if (!texts.length || !element.checkVisibility()) continue;
        if (seen.has(look(element))) texts.forEach(text => text.remove());
        seen.add(look(element));
    }
    return [...seen].slice(known.length);
}"""
#: The rules of axe whose result can change with the colour scheme, or with the width.
CONTRAST = "color-contrast"
COLOUR_RULES = [CONTRAST, "link-in-text-block"]
LAYOUT_RULES = ["scrollable-region-focusable"]


def assert_fits(page):
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(SMALLEST_DIAGRAM_TEXT) >= 11
    assert page.evaluate(TALLEST_PANE) < page.viewport_size["height"]
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate(UNNAMED) == []


def assert_accessible(page, within="html", rules=None, but=None):
    if not page.evaluate("'axe' in window"):
        page.evaluate(Axe().axe_script)
    options = {"resultTypes": ["violations"], "selectors": False, "preload": False}
    options |= {"runOnly": rules} if rules else {}
    options |= {"rules": {but: {"enabled": False}}} if but else {}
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
