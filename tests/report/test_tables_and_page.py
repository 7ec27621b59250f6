import base64
import shlex
from html.parser import HTMLParser

import numpy as np
import pytest

import sdtframe
from sdtframe.cli import main
from sdtframe.report.formats import with_error
from sdtframe.report.verdicts import sentence


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize(
    ("value", "se", "text"),
    [
        (0.123456789, 0, "0.123457"),
        (0.0567412, 0.000143, "0.05674 ± 0.00014"),
        (12345.6, 432, "12350 ± 430"),
        (-0.00001, 0.02, "0.000 ± 0.020"),
        (1.23456e-12, 2.1e-15, "1.2346e-12 ± 2.1e-15"),
        (2.0, np.inf, "2 ± ∞"),
    ],
)
def test_digits_follow_the_standard_error(value, se, text):
    assert with_error(value, se) == text


def test_markdown_and_latex_put_the_best_in_bold(poll):
    verdict = sdtframe.reduce(poll).sel(n=16, predictor=["average", "hodges_lehmann"])
    head, rule, average, best = sdtframe.format_verdicts(verdict, "markdown").splitlines()
    assert (head, rule) == (
        "| n | predictor | maximum regret | p | how computed |",
        "| ---: | --- | ---: | ---: | --- |",
    )
    assert (
        average == "| 16 | average | 0.015625 | 0.5 | exact, proved |"
        and "| **hodges_lehmann** | **0.01** |" in best
    )
    latex = sdtframe.format_verdicts(verdict, "latex")
    assert (
        latex.startswith(r"\begin{tabular}{rlrrl}") and r"\textbf{hodges\_lehmann} & \textbf{0.01}" in latex
    )


def test_labels_stay_text_in_tables(hostile):
    verdict = sdtframe.reduce(hostile)
    latex = sdtframe.format_verdicts(verdict, "latex")
    assert latex.isascii() and r"$\theta$" in latex and r"\$\textbackslash{}bad\{\$ \%\_\#" in latex
    assert r"\<img src=x\>\&\|" in sdtframe.format_verdicts(verdict, "markdown")
    assert r"$-$1.5$\times10^{-7}$" in sdtframe.format_rows([{"x": -1.5e-7}], "latex")


def test_a_doubt_is_not_dropped_from_a_table(poll):
    verdict = sdtframe.reduce(poll)
    doubted = verdict.assign(trusted=~verdict["trusted"], best=verdict["best"] & False)
    assert "NOT TRUSTED" in sdtframe.format_verdicts(doubted, "latex")
    assert "no winner is named" in sentence(doubted) and "Caution" in sdtframe.summary(doubted)._repr_html_()


def test_the_sentence(poll):
    verdict = sdtframe.reduce(poll)
    assert sentence(verdict) == "By maximum regret, hodges_lehmann is best for every n that was run."
    assert sentence(verdict.sel(n=16)) == "By maximum regret, hodges_lehmann is best, at 0.01 for n = 16."
    mixed = verdict.assign(best=verdict["best"].copy(data=[[True, True], [False, True], [False, False]]))
    assert (
        sentence(mixed)
        == "By maximum regret, average is best for n = 4; average and hodges_lehmann tie for n = 16."
    )


def test_tidy_frames(poll):
    cells = sdtframe.tidy(poll).query("predictor == 'average'")
    assert len(cells) == 2 * poll.sizes["state"]
    np.testing.assert_allclose(cells["regret"], cells["p"] * (1 - cells["p"]) / cells["n"], atol=1e-12)
    rows = sdtframe.tidy(sdtframe.reduce(poll))
    assert rows["p"].dtype == float and rows["best"].dtype == bool
    assert rows.query("best")["value"].tolist() == pytest.approx([1 / 36, 1 / 100])
    with pytest.raises(sdtframe.SdtError, match="expected a verdict"):
        sdtframe.summary(poll)


def test_a_tidy_cube_has_a_column_for_each_element_and_no_infeasible_row():
    text = """state s[2] in {0, 1}; design k in {1, 2}; require sum(s) <= k
    estimate sum(s); loss squared; predictor zero = 0"""
    rows = sdtframe.tidy(sdtframe.evaluate(sdtframe.parse(text)))
    assert len(rows) == 7 and (rows["risk"] == (rows["s[0]"] + rows["s[1]"]) ** 2).all()


def test_notebook_views_hold_no_markup_of_the_user(hostile):
    model = sdtframe.parse(hostile.attrs["model"], {"scale": 0.9}, file="<b>.sdt")
    for view in (model, sdtframe.summary(sdtframe.reduce(hostile))):
        page = Page(view._repr_html_())
        assert not {"script", "img", "b"} & {tag for tag, _ in page.tags}
        assert "<img src=x>" in "".join(page.texts)


def test_the_page_is_self_contained_and_its_command_reproduces_the_cube(hostile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sdtframe.save_cube(hostile, "first.nc")
    assert main(["report", "first.nc", "--out", "page.html"]) == 0
    text = (tmp_path / "page.html").read_text("utf-8")
    page = Page(text)
    assert not {"script", "link", "i"} & {tag for tag, _ in page.tags} and "/some/folder" not in text
    targets = [own[key] for _, own in page.tags for key in ("src", "href") if key in own]
    assert all(target.startswith(("data:", "#")) for target in targets)
    assert sum(tag == "img" for tag, _ in page.tags) == 3 and sentence(sdtframe.reduce(hostile)) in page.texts
    (download,) = (own for _, own in page.tags if "download" in own)
    (tmp_path / download["download"]).write_bytes(base64.b64decode(download["href"].partition(",")[2]))
    (command,) = (text for text in page.texts if text.startswith("sdt run"))
    assert main(shlex.split(command)[1:]) == 0
    assert sdtframe.load_cube("cube.nc")["regret"].equals(hostile["regret"])


def test_a_report_overwrites_nothing_but_a_page(poll_file, capsys):
    assert main(["report", poll_file, "--out", poll_file]) == 2
    assert "ends in .html" in capsys.readouterr().err
