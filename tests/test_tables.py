"""The reader of data files, on files as spreadsheets and people save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sdtframe import (
    SdtError,
    column_faults,
    numeric_columns,
    parse,
    read_table,
    row_labels,
    write_beside,
    write_table,
)
from sdtframe.cli import main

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
    "spaces": '"zone" "effect" "se"\n"São Tomé" -0.5 0.25\n"NA" 1234.5 2\n"B" 1e-3 1.125\n'.encode(),
    "aligned": ' zone       effect  se\n "São Tomé"   -0.5  0.25\n NA  1234.5  2 \n B  1e-3  1.125\n'.encode(),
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


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
def test_rows_named_as_r_writes_them(tmp_path, separator):
    text = '"site"|"b"|"se"\n"1"|"Old Quay"|0.31|0.12\n"2"|"Low Fen"|-0.05|0.2\n'.replace("|", separator)
    assert numeric_columns(read_table(saved(tmp_path, text)), ["b", "se"]).tolist() == [
        [0.31, 0.12],
        [-0.05, 0.2],
    ]


def test_decimal_commas_are_not_taken_for_row_names(tmp_path):
    with pytest.raises(SdtError, match="row 2: more cells than the header"):
        read_table(saved(tmp_path, "id,b\n1,0,5\n2,1,5\n"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8", "utf-16", "latin-1"])
def test_a_named_encoding(tmp_path, encoding):
    path = saved(tmp_path, PLAIN.encode("utf-8-sig" if encoding == "utf-8" else encoding))
    assert read_table(path, encoding=encoding)["zone"].iloc[0] == "São Tomé"


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("id,y\n1,1\n2,\nSource: a survey,\nNote: blank = no answer,\n", [4, 5]),
        ("id,y\n1,1\nWave two,\n2,0\n3,\n", [3]),
        ("id,y\nAnn,1\nBob,0\nCid,\n* from the second wave\nand weighted\n", [5, 6]),
        ("id,y\nAnn,1\nBob,0\n\nPreliminary\n", [5]),
        ("id,name,y\n1,Ann,1\n2,Bob,0\nSource,Census,\n", [4]),
        ("id,y\nAnn,1\nBob,0\nCid van Dam,\n", []),
        ("id,y\nA: first,1\nB: second,0\nC: third,\n", []),
        ("id,y\nAnn,1\n\nBob,0\n\nCid,\n", []),
    ],
)
def test_a_note_is_no_missing_value(tmp_path, text, rows):
    assert list(column_faults(read_table(saved(tmp_path, text)), "y", missing=True)[1].index) == rows


def test_errors_and_uncomputed_formulas_are_no_missing_values(tmp_path):
    cells = [1.234, "#REF!", None, "=1*1", "#DIV/0!", "#N/A", "0,5"]
    pd.DataFrame({"id": range(7), "y": cells}).to_excel(tmp_path / "book.xlsx", index=False)
    values, faults = column_faults(read_table(tmp_path / "book.xlsx"), "y", missing=True)
    assert list(faults.index) == [3, 5, 6] and "without its value" in faults[5]
    assert (values[0], values[-1]) == (1.234, 0.5)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("2019,2020,2021\n1.5,2.5,3.5\n4.5,5.5,6.5\n", (2, 3)),
        ("country,2000,2005,2010\nChad,1,2,3\n", (1, 4)),
        ("name,wage,2020\nAnn,5,6\n", (1, 3)),
        ("2019,2020\n2020,2021\n", (2, 2)),
        ("1,2,3\n4,5,6\n", (2, 3)),
        ("Ann,12.5,38\nBob,23,40\n", (2, 3)),
        ("Ann,1250,38\nBob,2320,40\n", None),
        ("10,50,90\n1.5,2.5,3.5\n", None),
        ("0,1,2\n5,6,7\n", None),
        ("2020\n1.5\n2.5\n", None),
    ],
)
def test_a_first_row_of_whole_numbers_is_read_rightly_or_not_at_all(tmp_path, text, shape):
    if shape:
        assert read_table(saved(tmp_path, text)).shape == shape
    else:
        with pytest.raises(SdtError, match="row 1: .* may be the header or the first row"):
            read_table(saved(tmp_path, text))


@pytest.mark.parametrize("amount", ["$500", "12%", "(0.3)", "0.21**", "7 kg", "500 €"])
def test_a_column_of_amounts_is_not_dropped_as_words(tmp_path, amount):
    path = saved(tmp_path, f"n,wage,hours\na,{amount},10\nb,{amount},20\n")
    with pytest.raises(SdtError, match="row 2: wage is .* which is not a number"):
        parse("data d\nconst c = d[0, 0]", data={"d": path})


def test_blank_rows_at_the_end_leave_the_sample_size_in_doubt(tmp_path, capsys):
    model = Path(__file__).parents[1] / "examples" / "missing_outcomes.sdt"
    assert main(["apply", str(model), str(saved(tmp_path, "y\n1\n1\n\n0\n\n\n\n"))]) == 2
    assert "it is 4, or 7" in capsys.readouterr().err


OTHERS = {
    "id": ["1", "", "3"],
    "version": ["1.10", "1.1", "2.0"],
    "phone": ["+4420794600", "007", "NA"],
    "key": ["123456789012345", "", "123456789012347"],
    "share": ["0.5", "", "1.25"],
}


def beside(source, out, column="b"):
    table = read_table(source, columns=[column], keep_others=True)
    return write_beside(
        table, column, {"shrunk": np.zeros(len(table)), "empirical_bayes": np.ones(len(table))}, out
    )


@pytest.mark.parametrize("suffix", [".csv", ".dta", ".parquet"])
def test_other_columns_pass_through(tmp_path, suffix):
    pd.DataFrame(OTHERS | {"b": [1, 2, 3]}).to_csv(tmp_path / "in.csv", index=False)
    beside(tmp_path / "in.csv", tmp_path / f"out{suffix}")
    table = read_table(tmp_path / f"out{suffix}", keep_others=True)
    assert table[list(OTHERS)].astype("string").fillna("").to_dict("list") == OTHERS
    assert suffix == ".csv" or table["share"].dtype.kind == "f"


def test_a_code_keeps_the_zeros_that_excel_shows(tmp_path):
    with pd.ExcelWriter(tmp_path / "in.xlsx") as book:
        pd.DataFrame({"zip": [501, 10001], "x": [1.234, 2], "n": [1, None], "b": [1, 2]}).to_excel(
            book, index=False
        )
        for cell in book.sheets["Sheet1"]["A"]:
            cell.number_format = "00000"
    beside(tmp_path / "in.xlsx", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[1].startswith("00501,1.234,1,1,")


def test_stata_keeps_its_labels_and_formats_and_gets_names_that_it_takes(tmp_path):
    import pyreadstat

    name = "value_added_math_grade8_adj"
    table = pd.DataFrame({"id": ["007", "12E3"], "arm": [0, 1], "day": [21916.0, "a"], name: [0.5, 1.5]})
    pyreadstat.write_dta(
        table,
        tmp_path / "in.dta",
        file_label="Schools",
        column_labels={name: "Effect"},
        variable_value_labels={"arm": {0: "control", 1: "treated"}},
        variable_format={"day": "%tdCCYY-NN-DD"},
        missing_user_values={"day": ["a"]},
    )
    stem = beside(tmp_path / "in.dta", tmp_path / "out.dta", name)
    with pd.io.stata.StataReader(tmp_path / "out.dta") as reader:
        out = reader.read()
        assert (reader.data_label, reader.variable_labels()[name]) == ("Schools", "Effect")
    assert list(out["arm"]) == ["control", "treated"] and out["day"][0] == pd.Timestamp("2020-01-02")
    assert list(out[f"{stem}_shrunk"]) == [0, 0] and list(out[f"{stem}_empirical_bayes"]) == [1, 1]
    raw, about = pyreadstat.read_dta(
        tmp_path / "out.dta", disable_datetime_conversion=True, user_missing=True
    )
    assert raw[table.columns].to_dict("list") == table.to_dict("list")
    assert about.original_variable_types["day"] == "%tdCCYY-NN-DD"


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_keeps_its_notes(version, tmp_path):
    import pyreadstat

    source, width = tmp_path / "in.dta", 129 if version == 118 else 33
    pd.DataFrame({"b": [0.5, 1.5]}).to_stata(source, write_index=False, version=version, byteorder="<")
    content, fields = source.read_bytes(), b""
    for name, text in ((b"note0", b"1"), (b"note1", b"From the 2019 census")):
        body = b"_dta".ljust(width, b"\0") + name.ljust(width, b"\0") + text + b"\0"
        body = len(body).to_bytes(4, "little") + body
        fields += b"\1" + body if version == 114 else b"<ch>" + body + b"</ch>"
    at = len(content) - 21 if version == 114 else content.index(b"</characteristics>")
    content = bytearray(content[:at] + fields + content[at:])
    if version > 114:
        np.frombuffer(content, "<u8", 5, content.index(b"<map>") + 5 + 9 * 8)[:] += len(fields)
    source.write_bytes(content)
    beside(source, tmp_path / "out.dta")
    notes = [pyreadstat.read_dta(path)[1].notes for path in (source, tmp_path / "out.dta")]
    assert notes[0] == notes[1] and "From the 2019 census" in notes[1]
    assert list(pd.read_stata(tmp_path / "out.dta")["b"]) == [0.5, 1.5]


def test_parquet_keeps_its_types(tmp_path):
    table = pd.DataFrame(
        {"key": pd.array([2**60, None], "Int64"), "kind": pd.Categorical(["a", "b"]), "b": [1, 2]}
    )
    table.to_parquet(tmp_path / "in.parquet")
    beside(tmp_path / "in.parquet", tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")[table.columns].equals(table)


def test_stata_takes_no_name_twice(tmp_path):
    with pytest.raises(SdtError, match="2 columns are called 'note'"):
        beside(saved(tmp_path, "b,note,note\n1,x,y\n"), tmp_path / "out.dta")
