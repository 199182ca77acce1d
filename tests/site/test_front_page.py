"""What the front page must hold. Its recipes run as doctests."""

import pytest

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
