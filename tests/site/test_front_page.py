"""What the front page must hold. Its recipes run as doctests."""

import pytest
from built import HTML, ROOT, parse

pytestmark = pytest.mark.site


def test_it_links_terms_labels_both_recipes_and_ends_on_the_m4(visit, base):
    with visit(base, "index.html") as page:
        terms = page.locator("article a[href^='glossary.html#term-']").all_inner_texts()
        assert {"operators", "kernel", ".pte", "ATen", "Core ATen", "Edge"} <= set(
            terms
        )

        first, final = (
            page.locator(f"#{name}").inner_text()
            for name in ("in-the-aten-graph", "in-the-final-file")
        )
        assert "aten::lstm.input" in first and "aten::sigmoid.out" in final
        assert "optrail" not in first + final

        last = page.locator("article section").last
        assert last.get_attribute("id") == "on-a-cortex-m4"
        assert "emulated" in last.locator("th").last.inner_text()
        standard, plain = (
            int(cell.replace(",", ""))
            for cell in last.locator("tbody tr")
            .first.locator(".number")
            .all_inner_texts()
        )
        assert 0 < plain < standard and "zig" in last.inner_text().lower()


def test_the_step_has_one_set_of_figures():
    def figures(page):
        rows = parse(HTML / page).select(".optrail table")[0].select("tbody tr")
        return [[cell.text for cell in row.select("td")[-2:]] for row in rows[:3]]

    front = figures("index.html")
    assert front == figures("tutorials/cortex_m4/6_run.html")
    flash, ram, cycles = (plain for _, plain in front)
    step = f"{flash} bytes of flash, {ram} bytes of RAM and {cycles} estimated cycles"
    assert step in (ROOT / "README.md").read_text()


def follow(link):
    """A click returns while the next page is still being parsed."""
    with link.page.expect_navigation():
        link.click()


def test_three_clicks_lead_through_ones_own_model_to_firmware(visit, base):
    with visit(base, "index.html") as page:
        follow(page.get_by_role("link", name="firmware for your own model"))
        assert "optrail fit model.py" in page.locator("#do-it-with-yours").inner_text()
        follow(page.get_by_role("link", name="add to your project"))
        assert "add_subdirectory(" in page.locator("#cmake").inner_text()


def test_two_clicks_download_the_guides_firmware(visit, base):
    with visit(base, "index.html") as page:
        follow(page.locator("#on-a-cortex-m4").get_by_role("link", name="Run it on"))
        board = page.locator("#put-it-on-your-board")
        assert board.locator("a[href$='projects.html#stream-loop']").count() == 1
        with page.expect_download() as started:
            page.get_by_role("link", name="download the firmware").click()
        assert started.value.suggested_filename == "firmware.zip"
