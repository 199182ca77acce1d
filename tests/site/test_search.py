"""The site's search in Chromium, for words and for messages pasted whole."""

import re
import subprocess
import sys
from urllib.parse import unquote_plus, urlencode

import pytest
import real_failures
from built import HTML
from pasted_messages import LONG, MESSAGES
from playwright.sync_api import expect
from reading import assert_reads_well

import optrail
from optrail._inspect.findings import pasted

pytestmark = pytest.mark.site

LINKS = "#search-results li > a"


def search_for(query):
    return f"search.html?{urlencode({'q': query})}"


def hrefs(found):
    return found.evaluate_all("all => all.map(a => a.getAttribute('href'))")


def links(page):
    return hrefs(page.locator(LINKS))


@pytest.fixture(scope="module")
def searching(visit, base):
    with visit(base, "search.html") as page:
        yield page


def pages_found(page):
    summary = page.locator(".search-summary")
    expect(summary).to_contain_text("Search finished", timeout=30_000)
    return [link.partition(".html")[0] for link in links(page)]


def paste(page, text):
    page.fill("input.sidebar-search", "")
    page.keyboard.insert_text(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ("lstm functions.yaml", "tutorials/follow/5_kernels"),
        ("export_for_training", "tutorials/follow/1_export"),
        ("Missing out variants", "errors"),
        ("_thnn_fused_lstm_cell", "tutorials/elsewhere/3_dispatcher"),
    ],
)
def test_words_find_their_page(visit, base, query, wanted):
    with visit(base, search_for(query)) as page:
        assert wanted in list(dict.fromkeys(pages_found(page)))[:3]


def test_the_site_and_its_search_work_from_files(visit):
    with visit(HTML.as_uri(), "tutorials/cortex_m4/1_cost.html") as page:
        plot = page.locator("img.sphx-glr-single-img").first
        assert plot.evaluate("image => image.naturalWidth")
        paste(page, "unrolling")
        assert "glossary" in pages_found(page)
        expect(page.locator(".pasted")).to_have_count(0)


def causes(page, message):
    """The entries that the search page shows, without loading it again."""
    page.evaluate(
        """address => new Promise(done => {
            addEventListener("hashchange", () => setTimeout(done), {once: true});
            location.hash = address; })""",
        urlencode({"message": message}),
    )
    found = page.locator(".pasted li > a")
    return [link.partition("#")[2] for link in hrefs(found)]


def anchors_by_why(message):
    return [entry.anchor for entry in optrail.why(message)._entries]


@pytest.mark.parametrize("served", [True, False], ids=["sub-path", "file"])
def test_a_pasted_message_links_to_its_own_entry_first(visit, base, served):
    with visit(base if served else HTML.as_uri(), "glossary.html") as page:
        for kind, message in [("no-out-variant", LONG), MESSAGES[-1]]:
            paste(page, message)
            assert len(page.url.partition("#")[0]) < 8_000
            assert links(page)[:1] == [f"errors.html#{pasted.entry(kind).anchor}"], kind
        expect(page.locator(".search-summary")).not_to_be_empty()
        page.locator(LINKS).first.click()
        expect(page.locator(":target")).to_contain_text("overflowed")
        expect(page.locator(":target :is(h2, h3)")).to_be_in_viewport()


def test_each_message_gets_the_causes_that_why_gives(searching):
    for kind, message in MESSAGES:
        shown = causes(searching, message)
        assert shown[0] == pasted.entry(kind).anchor, kind
        assert shown == anchors_by_why(message), kind


@pytest.fixture(scope="module")
def terminal(tmp_path_factory):
    """All that a user's script prints for each case, from its first import on."""
    folder = tmp_path_factory.mktemp("terminal")
    command = [sys.executable, real_failures.__file__, folder]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {name: imports + (folder / name).read_text() for name in real_failures.CASES}


def kinds_shown(page, message):
    """The kinds that the search page lists, which must be those that `why` lists."""
    causes(page, message)
    items = page.locator(".pasted li")
    kinds = items.evaluate_all("all => all.map(item => item.dataset.kind)")
    assert kinds == [entry.kind for entry in optrail.why(message)._entries]
    return kinds


#: `torch.stft` and a call of `unfold` print the same error, so both get both causes.
ALIKE = {"stft": ["not-core", "stft"], "unfold": ["not-core", "stft"]}


@pytest.mark.pinned
@pytest.mark.parametrize("name", real_failures.DIAGNOSED)
def test_whole_output_gets_the_cause_that_inspect_gives(searching, terminal, name):
    case = real_failures.DIAGNOSED[name]
    report = optrail.inspect(
        case.model().eval(),
        case.args,
        edge_config=case.edge_config,
        dynamic_shapes=case.dynamic_shapes,
    )
    cause = report.findings[0]
    assert cause.severity == "error"
    assert name.startswith("stft") or "_flat_weights" in terminal[name]
    shown = kinds_shown(searching, terminal[name])
    if name in ALIKE:
        assert shown == ALIKE[name] and cause.kind in shown
    else:
        assert shown[0] == cause.kind
    expect(searching.locator(".pasted")).not_to_contain_text("harmless")


@pytest.mark.pinned
@pytest.mark.parametrize(
    ("name", "kinds", "heading"),
    [
        ("no-failure", ["harmless-weights"], "This is a warning"),
        ("own-state", ["python-state"], "This is a warning"),
        ("kept-norm", ["not-decomposed"], "The likeliest cause"),
        ("extra-example", ["example-count"], "The likeliest cause"),
        ("extra-in-a-call", ["extra-argument", "scripted-part"], "Possible causes"),
        ("unknown", [], "This error is not known"),
    ],
)
def test_whole_output_gets_no_other_cause(searching, terminal, name, kinds, heading):
    assert kinds_shown(searching, terminal[name]) == kinds
    expect(searching.locator(".pasted h2")).to_contain_text(heading)


@pytest.mark.pinned
def test_a_warning_follows_the_error_and_never_stands_in_for_it(searching, terminal):
    known = terminal["own-state"] + terminal["cumprod"]
    assert kinds_shown(searching, known) == ["not-core-no-kernel", "python-state"]
    unknown = terminal["own-state"] + terminal["unknown"]
    assert kinds_shown(searching, unknown) == ["python-state"]
    headings = ["This error is not known", "Your text also has a warning"]
    expect(searching.locator(".pasted h2")).to_have_text(headings)
    assert "inspect.html" in hrefs(searching.locator(".pasted a"))
    assert str(optrail.why(unknown)).startswith("Unknown error:")


def test_each_operator_of_one_message_gets_its_own_cause(searching):
    message = "RuntimeError: Missing out variants: {'aten::layer_norm', 'mylib::gate'}"
    assert kinds_shown(searching, message) == ["not-decomposed", "no-out-variant"]
    blamed = [entry.operators for entry in optrail.why(message)._entries]
    assert blamed == [("aten::layer_norm",), ("mylib::gate",)]


@pytest.mark.pinned
@pytest.mark.parametrize(
    "query",
    ["nn.BatchNorm1d", "F.interpolate", "nn.MultiheadAttention", "nn.LSTM", "argsort"]
    + ["layer norm", "aten::sort.values", "torch.stft"],
)
def test_an_operator_gets_the_verdict_that_why_gives(searching, query):
    answer = optrail.why(query)
    verdict = answer._blocks()[0]
    assert causes(searching, query) == []
    sentence = f"{verdict.label} {verdict.text}".replace("`", "")
    expect(searching.locator(".pasted p").first).to_have_text(sentence)
    # test_catalogue.py holds the catalogue's filter to `why`.
    (link,) = hrefs(searching.locator(".pasted a"))
    page, _, name = unquote_plus(link).partition("?q=")
    assert page == "catalogue.html" and optrail.why(name).overloads == answer.overloads


def test_no_result_quotes_the_catalogues_cells(visit, base):
    with visit(base, search_for("argsort")) as page:
        assert "catalogue" in pages_found(page)
        result = page.locator("#search-results li:has(> a[href^='catalogue.html'])")
        expect(result.locator(".context")).to_have_count(1)
        expect(result.locator(".context")).to_be_hidden()


def test_a_word_that_finds_nothing_gets_a_way_on(visit, base):
    with visit(base, search_for("xyzzy")) as page:
        expect(page.locator(".nothing-found a").first).to_be_visible()


@pytest.mark.parametrize("query", ["layer_norm", "softmax"])
def test_an_operator_leads_to_its_row(visit, base, query):
    with visit(base, search_for(query)) as page:
        with page.expect_navigation():
            page.locator("#search-results a").first.click()
        first = page.locator("#catalogue tbody tr:not([hidden])").first
        expect(first).to_have_id(re.compile(rf"op-{query}\."))


def test_a_flag_finds_the_command_line_first(visit, base):
    with visit(base, search_for("--ram")) as page:
        assert pages_found(page)[0] == "cli"
        expect(page.locator(".nothing-found")).to_be_hidden()


@pytest.mark.parametrize(
    ("query", "is_lit"),
    [("unrolling", True), (dict(MESSAGES)["not-core"], False)],
    ids=["word", "paste"],
)
def test_only_words_are_lit_on_the_next_page(visit, base, query, is_lit):
    with visit(base, "search.html") as page:
        paste(page, query)
        expect(page.locator(".search-summary")).not_to_be_empty()
        page.goto(f"{base}/glossary.html")
        page.evaluate("new Promise(done => setTimeout(done, 50))")  # After Sphinx's.
        assert bool(page.locator(".highlighted").count()) == is_lit


def test_every_pattern_works_in_javascript_and_has_an_entry(visit, base):
    entries = pasted.search_entries()
    table = [row | entries[row["kind"]] for row in pasted.search_table()]
    with visit(base, "errors.html") as page:
        absent = """rows => rows.filter(row => !new RegExp(row.pattern, "i") ||
            !document.getElementById(row.anchor)).map(row => row.kind)"""
        assert page.evaluate(absent, table) == []


#: The messages that each entry shows, with its id.
SHOWN = """[...document.querySelectorAll("p.optrail-detail, .cell_output pre")]
    .filter(shown => shown.matches("pre") || shown.innerText.startsWith("Message:"))
    .map(shown => [shown.closest("section").id, shown.innerText])"""


def test_every_message_on_the_errors_page_finds_that_page(visit, base):
    with visit(base, "errors.html") as page:
        entries = {}
        for anchor, text in page.evaluate(SHOWN):
            entries.setdefault(anchor, []).append(text.removeprefix("Message:"))
        assert len(entries) > 15
        page.goto(f"{base}/search.html")
        # An unknown failure is on the page as one that no pattern matches.
        entries.pop(pasted.entry("export-failed").anchor, None)
        for anchor, lines in entries.items():
            fragment = urlencode({"message": "\n".join(lines)})
            page.goto(f"{base}/search.html#{fragment}")
            expect(page.locator(f"{LINKS}[href$='#{anchor}']").first).to_be_visible()


def test_a_message_stays_text_and_reads_well_on_a_phone(visit, base):
    markup = "<img src=x onerror='document.title=1'></script><b id=mine>"
    message = f"Missing operator: [3] aten::sort.values {markup}"
    with visit(base, search_for(message), 390) as page:
        expect(page.locator(".search-summary")).to_contain_text("did not match")
        expect(page.locator(".search-summary")).to_be_hidden()
        expect(page.locator("#mine, img[src=x]")).to_have_count(0)
        expect(page.locator("input.sidebar-search")).to_have_value(message)
        assert_reads_well(page)
        with page.expect_navigation():
            page.get_by_role("link", name="aten::sort.values").click()
        first = page.locator("#catalogue tbody tr:not([hidden])").first
        expect(first).to_have_id("op-sort.values")
