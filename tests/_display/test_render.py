from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from optrail._display.blocks import Document, Heading, MultilineParagraph, Paragraph
from optrail._teach import svg
from optrail.guide import Dump, Table, must_fail, show

HOSTILE = '<script>alert("x")</script> | *b* [l](u) \x1b[31m'


def tags(html):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append(tag)
    parser.feed(html)
    return set(found)


def everywhere(text):
    blocks = [Heading(text), Paragraph(f"`{text}`", text), Dump(text, text, "python")]
    return Document([*blocks, Table([text], [[text]], text)])


def test_text_stays_text_in_html():
    html = everywhere(HOSTILE).to_html()
    assert tags(html) - {"wbr"} == tags(everywhere("plain(1)").to_html())
    assert "&lt;script&gt;" in html


def test_text_stays_text_in_the_labels_of_a_wide_table():
    html = Table(["a", '"><script>', "c"], [["x" * 50, "y", "z"]])._repr_html_()
    assert 'data-label="&quot;&gt;&lt;script&gt;"' in html
    assert "script" not in tags(html)


def test_text_stays_text_in_svg():
    assert tags(svg.box(0, 0, 9, [HOSTILE])) == {"rect", "text"}
    assert tags(svg.picture(9, 9, '"><script>', [])) == {"svg"}


def test_text_stays_text_in_terminals_and_markdown():
    assert "\x1b" not in str(everywhere(HOSTILE))
    row = Table(["a"], [[HOSTILE]]).to_markdown().splitlines()[-1]
    assert row.startswith(r'| \<script\>alert("x")\</script\> \| \*b\* \[l\](u)')
    assert Dump("```\nx").to_markdown() == "````\n```\nx\n````"


def test_a_multiline_paragraph_keeps_its_lines_under_one_label():
    paragraph = MultilineParagraph("Compute:\n`a = 1`\n<b>", "Fix:")
    assert str(paragraph) == "  Fix: Compute:\n    `a = 1`\n    <b>"
    assert paragraph.to_markdown() == r"**Fix:** Compute:<br>`a = 1`<br>\<b\>"
    assert "Compute:<br>\n<code>a = 1</code><br>\n&lt;b&gt;" in paragraph._repr_html_()


def test_a_newline_in_a_users_name_starts_no_line():
    paragraph = Paragraph("layer\nFits.")
    assert str(paragraph) == paragraph.to_markdown() == "layer Fits."
    assert "<br>" not in paragraph._repr_html_()


cells = st.text("ab_. ", max_size=120)


@given(
    st.integers(1, 6).flatmap(
        lambda n: st.lists(
            st.lists(cells, min_size=n, max_size=n), min_size=1, max_size=4
        )
    )
)
def test_tables_fit_80_columns_and_lose_nothing(rows):
    text = str(Table(["H"] * len(rows[0]), rows))
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("a") == sum(cell.count("a") for row in rows for cell in row)


def test_a_long_name_gets_a_line_to_itself():
    rows = [["n" * 60, 1, "m" * 30], ["add", 2, "m"]]
    lines = str(Table(["Operator", "Calls", "Module"], rows)).splitlines()
    assert [line.split() for line in lines[2:]] == [
        ["n" * 60],
        ["1", "m" * 30],
        ["add", "2", "m"],
    ]


def test_long_dumps_fold(monkeypatch):
    dump = Dump("\n".join(f"line {n}" for n in range(41)))
    shown, folded = dump._repr_html_().split("<details>")
    assert "line 23" in shown and "line 24" in folded and "line 40" in folded
    assert "line 40" not in str(dump)
    monkeypatch.setenv("OPTRAIL_UNFOLD", "1")
    assert "line 40" in str(dump)
    assert "<details>" not in Dump("x\n" * 40)._repr_html_()


def test_a_fold_does_not_cut_a_statement():
    dump = Dump("first()\n" + "call(\n    argument)\n" * 30)
    assert str(dump).splitlines()[-2] == "    argument)"


def test_show_prints_text_in_a_terminal(capsys):
    show(Table(["Name", "Calls"], [["`add`", 1200]]))
    assert capsys.readouterr().out == "\nName  Calls\n----  -----\nadd   1,200\n\n"


def test_must_fail_fails_without_that_very_error(capsys):
    with must_fail("by zero"):
        _ = 1 / 0
    assert capsys.readouterr().out == "ZeroDivisionError: division by zero\n"
    with pytest.raises(AssertionError, match="nothing failed"), must_fail("x"):
        pass
    with pytest.raises(AssertionError, match="got KeyError"), must_fail("by zero"):
        raise KeyError("other")
