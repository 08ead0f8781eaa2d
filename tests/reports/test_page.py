from html.parser import HTMLParser

import matplotlib
import numpy as np

from lightning_uwdet.reports.figures import add_legend, render, styled_figure
from lightning_uwdet.reports.page import Page

NAME = '<b>x</b>" onload="y'


def test_every_part_shows_text_as_text_and_nothing_is_fetched(tmp_path):
    page = Page(NAME, NAME)
    for add in (page.heading, page.text, page.warning):
        add(NAME)
    page.bullets([NAME])
    page.headline({NAME: NAME})
    page.table([NAME], [[NAME]], NAME)
    page.figure(b"<svg/>", NAME)
    page.picture(np.zeros((4, 4, 3), np.uint8), NAME)
    page.write(tmp_path / "report.html")

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert texts.count(NAME) == 14
    assert not any(tag in ("b", "script", "link") or "onload" in attributes for tag, attributes in tags)
    assert [attributes["src"][:11] for tag, attributes in tags if tag == "img"] == ["data:image/"] * 2


def test_labels_are_never_mathtext_or_hidden_and_no_setting_lasts(tmp_path):
    before = dict(matplotlib.rcParams)
    with styled_figure() as figure:
        add_legend(figure, figure.subplots().plot([[0, 1], [1, 0]]), ["_hidden", r"$\nonsense$"])
        svg = render(figure, tmp_path / "figure.pdf").decode()
    assert "_hidden" in svg and r"$\nonsense$" in svg
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert dict(matplotlib.rcParams) == before
