import csv
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lightning_uwdet.formats.tables import Table, latex_table, markdown_table, write_csv

NAMES = ["<b>x</b>", "=1+1", "a_b%", r"[1] \input{x} $y$ & ~^#|"]


def read_back(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_csv_disarms_formulas_and_keeps_numbers(tmp_path):
    write_csv(tmp_path / "t.csv", ["=head"], iter([["=1+1", " @x", "-2+3", "\t=1", "+0.012", -1.5, None, "a=b"]]))
    expected = ["'=1+1", "' @x", "'-2+3", "'\t=1", "+0.012", "-1.5", "", "a=b"]
    assert read_back(tmp_path / "t.csv") == [["'=head"], expected]


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_text_stays_one_inert_cell(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    write_csv(path, ["a", "b"], [[text, 1]])
    cell, number = read_back(path)[1]
    assert cell in (text, f"'{text}") and number == "1"
    assert not cell.lstrip().startswith(("=", "@"))


def test_csv_takes_a_file_name_that_is_not_utf8(tmp_path):
    write_csv(tmp_path / "t.csv", ["image"], [["caf\udce9.jpg"]])
    assert read_back(tmp_path / "t.csv")[1] == [r"caf\udce9.jpg"]


def test_markdown_and_latex_escape_markup():
    assert markdown_table(["class"], [["<b>a|b_</b>\nc"]]).splitlines()[2] == r"| \<b\>a\|b\_\</b\> c |"
    assert r"a\_b\% & 0.500 $\pm$ 0.1 \\" in latex_table(["class", "AP"], [["a_b%", "0.500 ± 0.1"]])


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_latex_typesets_names_as_written(tmp_path):
    Table(["class", "R² Ω"], [[name, "1 ± 2"] for name in NAMES]).save(tmp_path / "table")
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "main.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "main.tex"], cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.run(["pdftotext", "main.pdf", "-"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert all(piece in text for piece in ("<b>x</b>", "=1+1", "b%", r"[1] \input{x} $y$ &"))
