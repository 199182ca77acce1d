"""The side-by-side view in a browser: on its page, in a report and in a notebook."""

import re

import pytest
import torch
from playwright.sync_api import expect
from reading import assert_reads_well
from support import Function

import optrail

PAGE = "tutorials/follow/6_side_by_side.html"
KEYS = ["source", "equations", "aten", "core", "edge", "pte", "yaml", "c"]
#: Whether the first and the last lit line of each pane are inside what it shows.
ALL_IN_SIGHT = """[...document.querySelectorAll(".optrail-pane pre")].map(pane => {
    const lit = [...pane.querySelectorAll(".optrail-lit")];
    const box = pane.getBoundingClientRect();
    return lit[0].getBoundingClientRect().top >= box.top - 1
        && lit.at(-1).getBoundingClientRect().bottom <= box.bottom + 1; })"""


def pane(page, key):
    return page.locator(f".optrail-pane[data-key={key}] pre")


def line(page, key, text):
    return pane(page, key).locator("> span", has_text=text).first


def lit(page, key):
    found = pane(page, key).locator(".optrail-lit").all_text_contents()
    return [text.strip() for text in found]


def counts(page):
    return [len(lit(page, key)) for key in KEYS]


@pytest.mark.site
def test_it_opens_on_a_gate_and_any_gate_or_step_can_be_chosen(visit, base):
    with visit(base, PAGE) as page:
        assert counts(page) == [1, 1, 1, 2, 2, 1, 1, 2]
        comment, call = lit(page, "c")
        assert "sigmoid" in comment and call.startswith("t1 ")
        assert "op_lstm_gates(" in call
        assert lit(page, "equations") == ["forget f = σ(a₁)"]
        assert page.evaluate(ALL_IN_SIGHT) == [True] * 8
        page.get_by_role("button", name="forget").click()
        assert lit(page, "equations") == ["forget f = σ(a₁)"], "it stays lit"

        page.get_by_role("button", name="cell").click()
        page.get_by_label("Time step").select_option(label="t4")
        for key in ("core", "edge", "pte", "yaml"):
            assert "tanh" in lit(page, key)[-1]
        comment, call = lit(page, "c")
        assert all("t4 cell" in text for text in [*lit(page, "pte"), comment])
        assert call.startswith("t4 ") and "op_lstm_gates(" in call

        page.get_by_label("Time step").select_option(label="all")
        assert counts(page) == [1, 1, 1, 10, 10, 5, 1, 10]
        page.get_by_role("button", name="all").click()
        assert counts(page) == [0] * 8
        page.get_by_label("Time step").select_option(label="t2")
        assert len(lit(page, "equations")) == 7
        assert {text.split()[1] for text in lit(page, "pte")} == {"t2", "all"}


@pytest.mark.site
def test_the_things_to_try_are_as_the_page_says(visit, base):
    with visit(base, PAGE) as page:
        page.get_by_role("button", name="Clear").click()
        line(page, "yaml", "sigmoid.out").click()
        assert counts(page) == [1, 3, 1, 15, 15, 15, 1, 20]
        line(page, "aten", "zeros = ").click()
        assert counts(page) == [1, 0, 1, 1, 1, 1, 1, 1]
        assert "full.out" in lit(page, "yaml")[0]
        line(page, "edge", "= view_copy").click()
        assert counts(page)[2:] == [1, 1, 1, 0, 0, 0]
        line(page, "equations", "sum").click()
        shared = [text for text in lit(page, "pte") if "all sum" in text]
        assert sum("addmm" in text for text in shared) == 1

        page.get_by_role("button", name="Clear").click()
        line(page, "c", "t3 output").click()
        assert counts(page) == [1, 1, 1, 1, 1, 1, 1, 2]
        assert lit(page, "equations") == ["output o = σ(a₃)"]


def gate_and_step(page):
    gate = page.locator("[data-chooser=gate] [aria-pressed=true]").inner_text()
    return gate, page.get_by_label("Time step").locator(":checked").inner_text()


@pytest.mark.site
def test_choosing_a_line_keeps_the_gate_and_the_step(visit, base):
    def labels():
        return [" ".join(text.split()[1:3]) for text in lit(page, "pte")]

    with visit(base, f"{PAGE}?gate=forget&step=3") as page:
        for key, text in [("aten", "lstm.input"), ("yaml", "sigmoid.out")]:
            line(page, key, text).click()
            assert gate_and_step(page) == ("forget", "t3")
            assert labels() == ["t3 forget"]
        line(page, "equations", "output").click()
        assert gate_and_step(page) == ("output", "t3") and labels() == ["t3 output"]
        line(page, "pte", "t2 input").click()
        assert gate_and_step(page) == ("input", "t2")
        line(page, "aten", "zeros = ").click()
        assert gate_and_step(page) == ("input", "t2")
        assert "full.out" in lit(page, "pte")[0]
        page.reload()
        page.get_by_role("button", name="cell").click()
        assert labels() == ["t2 cell"]


@pytest.mark.site
def test_the_address_keeps_the_choice(visit, base):
    with visit(base, f"{PAGE}?gate=output&step=3#read-it") as page:
        assert "t3 output" in lit(page, "pte")[0]
        line(page, "aten", "zeros_1 = ").click()
        assert page.url.endswith("?gate=output&step=3&line=aten-1")
        before = [lit(page, key) for key in KEYS]
        page.reload()
        assert [lit(page, key) for key in KEYS] == before
        page.get_by_role("button", name="Clear").click()
        page.reload()
        assert counts(page) == [0] * 8
        page.goto(f"{base}/{PAGE}?line=edge-99999&gate=constructor&step=<b>")
        assert counts(page) == [0] * 8


@pytest.mark.site
def test_a_shared_link_opens_on_the_view(visit, base):
    with visit(base, f"{PAGE}?gate=output&step=3", 390) as page:
        expect(page.locator(".optrail-controls")).to_be_in_viewport(ratio=1)
        page.evaluate("scrollBy({top: -20, behavior: 'instant'})")
        expect(page.locator("html")).to_have_class(re.compile("show-back-to-top"))
        expect(page.locator(".back-to-top")).to_be_hidden()
        page.goto(f"{base}/{PAGE}")
        assert page.evaluate("scrollY") == 0


@pytest.mark.site
def test_with_unlit_lines_hidden_the_arrow_keys_visit_only_lit_ones(visit, base):
    with visit(base, f"{PAGE}?gate=cell&brief=1") as page:
        before, visited = lit(page, "pte"), []
        for _ in range(len(before) + 1):
            pane(page, "pte").press("ArrowDown")
            visited.append(page.locator("[aria-selected=true]").text_content().strip())
        assert len(before) == 5 and visited == [*before, before[-1]]
        assert lit(page, "pte") == before
        page.keyboard.press("Enter")
        assert lit(page, "pte") == before[-1:]


@pytest.mark.site
def test_the_keyboard_follows_a_line_through_the_stages(visit, base):
    with visit(base, PAGE) as page:
        page.get_by_role("button", name="Clear").focus()
        for key in ("Tab", "Tab", "Tab", "Home", "ArrowDown"):
            page.keyboard.press(key)
        assert lit(page, "aten")[0].startswith("zeros_1 = ")
        for key in ("ArrowRight", "ArrowRight", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        expect(pane(page, "pte")).to_be_focused()
        chosen = page.get_by_role("option", selected=True).and_(page.locator("span"))
        expect(chosen).to_contain_text("1 full.out")
        active = pane(page, "pte").get_attribute("aria-activedescendant")
        assert chosen.get_attribute("id") == active
        page.keyboard.press("End")
        expect(chosen).to_be_in_viewport()
        expect(page.locator(".optrail-trail").get_by_role("status")).to_contain_text(
            "a line of .pte"
        )
        page.keyboard.press("Escape")
        assert counts(page) == [0] * 8


@pytest.mark.site
def test_a_phone_shows_a_whole_trail_on_one_screen(visit, base):
    with visit(base, PAGE, 390, has_touch=True, color_scheme="dark") as page:
        line(page, "pte", "t1 input").tap()
        page.get_by_label("Hide unlit lines").tap()
        assert page.locator(".optrail-pane pre > span:visible").count() == 9
        height = page.locator(".optrail-panes").bounding_box()["height"]
        assert height < page.viewport_size["height"]
        assert_reads_well(page)


@pytest.mark.site
def test_without_javascript_it_is_plain_dumps(visit, base):
    with visit(base, PAGE, java_script_enabled=False) as page:
        expect(page.locator(".optrail-controls")).to_be_hidden()
        for key in KEYS:
            expect(pane(page, key)).to_be_visible()
        numbers = re.findall(r"(?m)^(\d+) ", pane(page, "pte").text_content())
        assert numbers == [str(index) for index in range(86)]


@pytest.fixture(scope="module")
def report():
    def smooth(x):
        squashed = x.tanh()
        return squashed.sort()[0]

    return optrail.inspect(Function(smooth), (torch.ones(3),))


@pytest.mark.parametrize(("width", "scheme"), [(1600, "light"), (390, "dark")])
def test_a_report_is_one_file_that_reads_well(visit, report, tmp_path, width, scheme):
    (tmp_path / "r.html").write_text(report.to_html(), encoding="utf-8")
    with visit(tmp_path.as_uri(), "r.html", width, color_scheme=scheme) as page:
        assert lit(page, "source")[0].endswith("return squashed.sort()[0]")
        line(page, "source", "x.tanh()").click()
        page.reload()
        assert "tanh_out" in lit(page, "yaml")[0]
        assert_reads_well(page)


def test_two_views_on_a_page_keep_their_own_choices(visit, report, tmp_path):
    view = report._side_by_side()[-1]._repr_html_()
    (tmp_path / "two.html").write_text(f"<meta charset=utf-8>{view * 2}", "utf-8")
    with visit(tmp_path.as_uri(), "two.html") as page:
        first, second = page.locator(".optrail-trail").all()
        line(first, "aten", "sort").click()
        line(second, "aten", "tanh.default").click()
        page.reload()
        assert "sort" in lit(first, "pte")[0] and "tanh" in lit(second, "pte")[0]
        ids = page.evaluate("[...document.querySelectorAll('[id]')].map(e => e.id)")
        assert len(set(ids)) == len(ids) == 2


def test_a_notebook_can_insert_it_late_and_keeps_its_address(visit, report, tmp_path):
    (tmp_path / "nb.html").write_text('<div class="jp-OutputArea"></div>')
    with visit(tmp_path.as_uri(), "nb.html") as page:
        page.evaluate(
            "html => document.querySelector('div')"
            ".append(document.createRange().createContextualFragment(html))",
            report._side_by_side()[-1]._repr_html_(),
        )
        line(page, "aten", "tanh.default").click()
        assert "tanh" in lit(page, "pte")[0] and page.url.endswith("nb.html")
