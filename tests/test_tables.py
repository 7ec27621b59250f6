"""The reader of data files, on files as spreadsheets and people save them."""

import numpy as np
import pandas as pd
import pytest

from sdtframe import SdtError
from sdtframe.data.tables import numeric_columns, read_table, row_labels, write_table

EXPECTED = [[-0.5, 0.25], [1234.5, 2.0], [0.001, 1.125]]
PLAIN = "zone,effect,se\nSão Tomé,-0.5,0.25\nNA,1234.5,2\nB,1e-3,1.125\n"
EUROPEAN = "zone;effect;se\nSão Tomé;-0,5;0,25\nNA;1.234,5;2\nB;1,0E-03;1,125\n"
FORMS = {
    "plain": PLAIN.encode(),
    "windows": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "byte order mark": PLAIN.encode("utf-8-sig"),
    "unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "semicolons": PLAIN.replace(",", ";").encode(),
    "decimal commas": EUROPEAN.encode(),
    "tabs and decimal commas": EUROPEAN.replace(";", "\t").encode(),
    "declared separator": ("sep=;\n" + EUROPEAN).encode(),
    "quoted commas": 'zone,effect,se\nSão Tomé,"-0,5","0,25"\nNA,"1 234,5",2\nB,"0,001","1,125"'.encode(),
    "title": ("Effects by zone\n\n" + PLAIN).encode(),
    "title with commas": ("Effects, by zone, in dollars\n\n" + PLAIN).encode(),
    "padded title": ("Effects, 2015;;\nYear;2015;\n;;\n" + EUROPEAN).encode(),
    "blank rows": PLAIN.replace("\n", "\n\n,,\n").encode(),
    "margins": "".join(f",{line},,\n" for line in PLAIN.splitlines()).encode(),
    "letter case and spaces": PLAIN.replace("effect,se", "Effect , SE").replace(",", ", ").encode(),
    "typeset minus": PLAIN.replace("-0.5", "−0.5").encode(),
}


def saved(tmp_path, content, name="data.csv"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(tmp_path, form):
    table = read_table(saved(tmp_path, FORMS[form]))
    assert numeric_columns(table, ["effect", "se"]).tolist() == EXPECTED
    assert list(table["zone"]) == ["São Tomé", "NA", "B"]
    assert list(table.dtypes[1:]) == [float, float]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".dta", ".parquet"])
def test_what_is_written_reads_back_exactly(tmp_path, suffix):
    table = pd.DataFrame(
        {"code": ["007", "010", "120"], "count": [1, 2, 3], "x": np.random.default_rng(0).normal(size=3)}
    )
    write_table(table, tmp_path / f"out{suffix}")
    assert read_table(tmp_path / f"out{suffix}").to_dict("list") == table.to_dict("list")


def test_excel_sheets_titles_and_row_numbers(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["see the other sheet"]}).to_excel(book, sheet_name="Notes", index=False)
        frame = pd.DataFrame({"Effect": [-0.5, 1.234, 3], "SE": [0.25, None, "2"]})
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Effects by zone"
        pd.DataFrame({"year": [2015]}).to_excel(book, sheet_name="Years", index=False)
    with pytest.raises(SdtError, match="several sheets: Notes, Data"):
        read_table(path)
    table = read_table(f"{path}#data")
    assert table.equals(read_table(path, columns=["effect"]))
    np.testing.assert_array_equal(table, [[-0.5, 0.25], [1.234, np.nan], [3, 2]])
    with pytest.raises(SdtError, match="row 5: SE is missing"):
        numeric_columns(table, ["se"])


@pytest.mark.filterwarnings("error")
def test_merged_cells_hold_their_value_once_and_raise_no_warning(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"x": [1, 2, 3], "se": [4, 5, 6]}).to_excel(book, index=False, startrow=1)
        sheet = book.sheets["Sheet1"]
        sheet["A1"] = "Effects"
        sheet.merge_cells("A1:B1")
        sheet.merge_cells("B3:B4")
    np.testing.assert_array_equal(read_table(path), [[1, 4], [2, np.nan], [3, 6]])


def test_faults_name_the_rows_of_the_file(tmp_path):
    table = read_table(saved(tmp_path, "Title\n\nx,se\n1,0.5\n\n2,\n3,0\n4,-1.5\n5,oops\n6,1\n7\n8,1e999\n"))
    with pytest.raises(SdtError) as caught:
        numeric_columns(table, ["se"], positive=True)
    assert [line.split(", row ")[1] for line in str(caught.value).splitlines()] == [
        "6: se is missing",
        "7: se is 0, but must be positive",
        "8: se is -1.5, but must be positive",
        "9: se is 'oops', which is not a number",
        "11: se is missing",
        "12: se is infinite",
    ]


def test_a_first_row_of_missing_values_is_data(tmp_path):
    table = read_table(saved(tmp_path, "zone,y\n\nA,NA\nB,1.5\nC,.\n"))
    np.testing.assert_array_equal(numeric_columns(table, ["y"], missing=True)[:, 0], [np.nan, 1.5, np.nan])


@pytest.mark.parametrize(
    ("text", "values"), [("y\n0,5\n1\n2,25\n", [0.5, 1, 2.25]), ("Title\ny\n1\n0\n", [1, 0])]
)
def test_one_column(tmp_path, text, values):
    assert list(read_table(saved(tmp_path, text))["y"]) == values


def test_in_one_column_a_blank_row_is_a_missing_value(tmp_path):
    table = read_table(saved(tmp_path, 'y\n\n1\n\n0\n""\n\n'))
    np.testing.assert_array_equal(table["y"], [np.nan, 1, np.nan, 0, np.nan])


@pytest.mark.parametrize(
    ("text", "as_point"), [("x\ty\n1,234\t1\n5,678\t2\n", 1234), ("x;y\n1.234;1\n5.678;2\n", 1.234)]
)
def test_an_ambiguous_mark_is_not_guessed(tmp_path, text, as_point):
    path = saved(tmp_path, text)
    with pytest.raises(SdtError, match="row 2: x is '1.234', whose decimal mark is in doubt"):
        numeric_columns(read_table(path), ["x"])
    assert read_table(path, decimal=".")["x"].iloc[0] == as_point


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("2,0.5\n0.5,1\n", None),
        ("Covariance\n2,0.5\n0.5,1\n", None),
        ("a,b\n2,0.5\n0.5,1\n", None),
        (",a,b\na,2,0.5\nb,0.5,1\n", ["a", "b"]),
        (",0,1\n0,2,0.5\n1,0.5,1\n", ["0", "1"]),
        ("a,2,0.5\nb,0.5,1\n", ["a", "b"]),
    ],
)
def test_a_matrix_with_or_without_names(tmp_path, text, labels):
    table = read_table(saved(tmp_path, text))
    assert row_labels(table) == labels
    assert numeric_columns(table, table.columns[-2:]).tolist() == [[2, 0.5], [0.5, 1]]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "data.csv", "is empty"),
        ("x,se\n", "data.csv", "no rows of data"),
        ("x,se\n1,2\n1,5,2\n3,4\n", "data.csv", "row 3: more cells than the header"),
        ("x,se\n" + "1,2\n" * 300 + "1,5,2\n", "data.csv", "line 302"),
        ('x,se\n1,"2\n3,4\n', "data.csv", "not a table"),
        (b"PK\x03\x04\0\0", "data.csv", "not a text table"),
        ("x,se\n1,2\n", "data.xlsx", "cannot read"),
        ("x,se\n1,2\n", "data.parquet", "cannot read"),
        ("x,se\n1,2\n", "data.dta", "cannot read"),
        ("x,se\na,1\nb,2\nTotal,3\n", "data.csv", "row 4: this is the total"),
        ("x,se,se\n1,2,3\n", "data.csv", "2 columns called 'se'"),
        ("x,stderr\n1,2\n", "data.csv", "no column 'se'"),
    ],
)
def test_bad_files_are_explained(tmp_path, content, name, message):
    with pytest.raises(SdtError, match=message):
        numeric_columns(read_table(saved(tmp_path, content, name)), ["se"])


def test_text_is_not_written_as_a_formula(tmp_path):
    write_table(pd.DataFrame({"=name": ["=1+1", "-0.5", "-", "@x"]}), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().split() == ["'=name", "'=1+1", "-0.5", "-", "'@x"]
