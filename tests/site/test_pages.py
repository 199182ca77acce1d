"""What can be checked in the built pages without a browser."""

import functools
import re
import sys
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from built import HTML, PAGES, SCRIPTS, TUTORIALS
from support import ROOT

pytestmark = pytest.mark.site
each_page = pytest.mark.parametrize("name", PAGES)


@functools.cache
def parse(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


@functools.cache
def anchors(path):
    return {element["id"] for element in parse(path).select("[id]")} | {""}


def test_the_list_of_pages_is_complete():
    built = {
        path.relative_to(HTML).with_suffix("").as_posix()
        for path in HTML.rglob("*.html")
    }
    assert built == set(PAGES)


@each_page
def test_no_paths_noise_or_walls(name):
    page = parse(HTML / f"{name}.html")
    for folder in (
        str(ROOT),
        sys.base_prefix + "/lib",
        "site-packages",
        "/tmp/",
        "optrail-view",
    ):
        assert folder not in page.get_text()
    for output in page.select(".optrail pre, .cell_output pre"):
        assert not re.search(
            r"Warning|cpuinfo|Traceback|^[WE]\d{4} ", output.text, re.M
        )
        assert output.find_parent("details") or len(output.text.splitlines()) <= 40
    versions = page.select_one(".library-versions").text
    assert all(
        f"{name} {versions.installed(name)}" in versions for name in versions.TRIED
    )


@each_page
def test_no_broken_link(name):
    path = HTML / f"{name}.html"
    for element in parse(path).select("[href], [src]"):
        link = urlsplit(element.get("href") or element["src"])
        if not link.scheme:
            assert not link.path.startswith("/"), "it would break under a sub-path"
            target = (path.parent / unquote(link.path)).resolve() if link.path else path
            assert target.is_file()
            assert not link.fragment or unquote(link.fragment) in anchors(target)


@pytest.mark.parametrize("name", TUTORIALS)
def test_a_tutorial_has_both_downloads(name):
    links = [link["href"] for link in parse(HTML / f"{name}.html").select("a.download")]
    assert {link.rpartition(".")[2] for link in links} >= {"py", "ipynb"}


def test_each_tutorial_has_its_own_thumbnail():
    assert len({path.read_bytes() for path in HTML.glob("_images/*_thumb.png")}) == len(
        SCRIPTS
    )


def test_no_example_escapes_the_doctest_build():
    for page in ROOT.glob("docs/*.md"):
        rest = re.sub(r"```\{doctest\}.*?```", "", page.read_text(), flags=re.S)
        assert not re.search(r"^\s*>>>", rest, re.M)
