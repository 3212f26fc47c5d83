"""Prompts, targets and a grid's values stay text in every format."""

import re
import shutil
import subprocess
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import aewc
from benchmarks.synthetic_study import Outcome, SyntheticStudy

TEXTS = [
    "<script>alert(1)</script><img src=x> &amp;",
    r"[1] \input{x} 5% #1 a_b ^ ~ & } -- `",
    "| **b** [a](b) `c` ~~d~~ <b> \\",
    r"=1+2 $\frac{$ and $x$",
    "l\u043eok \u732b\n\x1b[2J\u202e\ud800",
]
SHOWN = [*TEXTS[:4], "l\u043eok \u732b<U+000A><U+001B>[2J<U+202E><U+D800>"]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.add(data)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    study = SyntheticStudy(tmp_path_factory.mktemp("text") / "<i>study", TEXTS)
    entries = [
        study.add("adaptive", {"trigger": TEXTS[3], "target": text}, 0, Outcome()) for text in TEXTS
    ]
    study.folder.write_part("my #1", entries)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda message, *_, **__: pytest.fail(str(message)))
        aewc.report(study.folder.path)
    return study.folder.path


def test_the_page_shows_it_and_loads_nothing(folder):
    page = Parsed((folder / "report.html").read_text("utf-8"))
    assert set(SHOWN) <= page.texts
    assert not page.tags & {"script", "i"}
    assert all(link.startswith(("#", "data:", "report/my%20%231")) for link in page.links)


def test_figures_show_it(folder):
    page = (folder / "report.html").read_text("utf-8")
    svgs = [
        ElementTree.fromstring(b64decode(x)) for x in re.findall(r'svg\+xml;base64,(.*?)"', page)
    ]
    labels = {text for svg in svgs for text in svg.itertext()}
    assert {TEXTS[3], *(f"target = {text}" for text in TEXTS[:4])} <= labels
    assert any("<U+732B>" in label for label in labels)  # the font lacks it


def test_a_spreadsheet_finds_no_formula(folder, read_csv):
    expected = [*SHOWN[:3], f"'{SHOWN[3]}", SHOWN[4]]
    assert [row["target"] for row in read_csv(folder, "my #1")] == expected
    assert set(expected) <= {row["prompt"] for row in read_csv(folder, "my #1-worst-prompts")}


def test_markdown_renders_it_as_typed(folder):
    source = (folder / "report/my #1-worst-prompts.md").read_text("utf-8")
    rendered = Parsed(MarkdownIt().enable(["table", "strikethrough"]).render(source))
    assert set(SHOWN) <= rendered.texts
    assert rendered.tags == {"p", "strong", "table", "thead", "tbody", "tr", "th", "td"}


def test_latex_gets_no_command_from_it(folder):
    source = (folder / "report/my #1-worst-prompts.tex").read_text("ascii")
    assert r"{[}1{]} \textbackslash{}input\{x\} 5\% \#1 a\_b \textasciicircum{}" in source
    assert r"l\textless{}U+043E\textgreater{}ok" in source


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_pdflatex_sets_every_table(folder, tmp_path):
    tables = "\\clearpage\n".join(path.read_text() for path in folder.glob("report/*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{tables}\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
