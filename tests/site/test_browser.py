"""The built site in Chromium, served from a sub-path."""

import pytest
from built import PAGES
from reading import assert_reads_well

import optrail

pytestmark = pytest.mark.site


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


def test_a_copy_button_copies_the_recipe(visit, base):
    with visit(
        base, "index.html", permissions=["clipboard-read", "clipboard-write"]
    ) as page:
        page.locator("button.copybtn").first.click()
        assert page.evaluate("navigator.clipboard.readText()").startswith(
            "import torch\nfrom executorch"
        )
