import csv
import zipfile

import openpyxl
import pandas as pd
import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.io.tables import read_table, write_table

CLEAN = "patient,adc value\n007,1100.5\nMü,-0.25\n"
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", '=HYPERLINK("x")']


def read_content(tmp_path, content, **limits):
    path = tmp_path / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path, ("patient", "adc_value"), **limits)


def get_values(table):
    return list(zip(table.get_names("patient"), table.parse_numbers("adc_value"), strict=True))


def write_workbook(path, *sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return workbook


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        "sep=;\npatient;adc value\n007;1100,5\nMü;−0,25",
        'patient,adc value\n"007","1100,5"\n"Mü","-0,25"\n',
        'Our "cohort, 2021\n\n,\nPatient , ADC  Value\n\n 007\xa0, 1.1005e3\n,\nMu\u0308,-.25\n\n',
        '"","adc value","patient",\n"1",1100.5,"007",\n"2",-0.25,"Mü",\n',
    ],
)
def test_formatting_variants_give_the_same_values(tmp_path, text):
    assert get_values(read_content(tmp_path, text)) == [("007", 1100.5), ("Mü", -0.25)]


def test_a_workbook_with_a_title_a_cover_sheet_and_formatted_ids(tmp_path):
    rows = [["Cohort"], [], [None, "Patient", "ADC value"], [None, 7, 1100.5], [], [None, "Mü", "-0.25"]]
    workbook = write_workbook(tmp_path / "a.xlsx", [["Read me"]], rows)
    workbook.worksheets[-1]["B4"].number_format = "000"
    workbook.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", ("patient", "adc_value"))
    assert get_values(table) == [("007", 1100.5), ("Mü", -0.25)] and table.cells.index.tolist() == [4, 6]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no row has the headings patient, adc_value"),
        ("patient,adc value\n", "no rows"),
        ("patient,adc value,ADC value\na,1,2", "two columns are headed adc_value"),
        ("patient,adc value,\na,1,2", "column 3 has values but no heading"),
        ("patient,adc value\na,1\nb,1,5", "rows differ in column count"),
        ("title\n" + CLEAN + "b,about 3", "line 5: 'about 3' under adc value is not a plain number"),
        (CLEAN + "b,inf", "line 4: .* not a finite number"),
        (CLEAN + "b,n/a", "line 4: .* has no number"),
        (CLEAN + ",3", "line 4: patient is empty"),
        (CLEAN + 'b,"1,5"', "line 4: .* one decimal sign"),
        ('patient,adc value\na,"1,100"', "could be thousands or a decimal"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_ambiguous_content_is_rejected_with_its_line_number(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        get_values(read_content(tmp_path, content))


@pytest.mark.parametrize(
    ("cell", "message"), [("1.200", "thousands separator"), ("1.5", "not a whole number")]
)
def test_ambiguous_integers_are_rejected(tmp_path, cell, message):
    with pytest.raises(InputError, match=message):
        read_content(tmp_path, f"patient;adc value\na;{cell}").parse_integers("adc_value")


def test_unusable_workbooks_are_refused(tmp_path):
    path, rows = tmp_path / "a.xlsx", [["patient"], ["a"]]
    write_workbook(path, rows, rows)
    with pytest.raises(InputError, match="Keep one of them"):
        read_table(path, ["patient"])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        read_table(path, ["patient"])


def test_limits_are_applied_before_parsing(tmp_path, monkeypatch):
    assert len(read_content(tmp_path, CLEAN, max_rows=2).cells) == 2
    with pytest.raises(InputError, match="more than 1 rows"):
        read_content(tmp_path, CLEAN, max_rows=1)
    monkeypatch.delattr(pd, "read_csv")
    monkeypatch.delattr(openpyxl, "load_workbook")
    with pytest.raises(InputError, match="more than 100 rows"):
        read_content(tmp_path, CLEAN + "a,1\n" * 200, max_rows=100)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(1_000_000))
    with pytest.raises(InputError, match="limit for this table is 200,000"):
        read_table(tmp_path / "a.xlsx", ["patient"], 100)


def test_text_never_becomes_a_formula(tmp_path):
    texts = [*FORMULAS, "-3.5", "007", "Zürich"]
    table = pd.DataFrame({"=heading": texts, "bell\a": -1.5})
    write_table(tmp_path / "a.csv", table)
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.reader(stream))
    assert [row[0] for row in rows] == [f"'{text}" for text in ("=heading", *FORMULAS)] + texts[-3:]
    assert rows[1][1] == "-1.5" and (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    write_table(tmp_path / "a.xlsx", table)
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [
        (text, "s") for text in ("=heading", *texts)
    ]
    assert sheet["B2"].value == -1.5


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a;1.203;2,5\nb;987;1", [1203, 987]),
        ("a;1.203;x\nb;987,5;x", [1203, 987.5]),
        ("a;1.203,5;x\nb;1.000.000;x", [1203.5, 1e6]),
        ("a;1,203;2.5\nb;987;1", [1203, 987]),
        ("a;1 203,5;x\nb;1'100;x", [1203.5, 1100]),
        ("a;１２０３．５;x\nb;－９;x", [1203.5, -9]),
        ("a;1,203;2,5\nb;2,100;1", [1.203, 2.1]),
        ("a;1.203;2.5\nb;1.100;1", [1.203, 1.1]),
        ("a;1.203;2,5\nb;0.9;1", [1.203, 0.9]),
        ("a;1.203;2,5\nb;1.100;1", None),
        ("a;1.203;1,250\nb;1.100;1", None),
        ("a;1.203;x\nb;987;x", None),
        ("a;1.203;x\nb;1,5;x", None),
        ("a;1,203;2.5\nb;1,100;1", None),
    ],
)
def test_thousands_are_never_read_as_decimals(tmp_path, rows, expected):
    table = read_content(tmp_path, "patient;adc value;cni\n" + rows)
    if expected:
        assert table.parse_numbers("adc_value").tolist() == expected
    else:
        with pytest.raises(InputError, match=r"line 2: .* could be thousands or a decimal"):
            table.parse_numbers("adc_value")


def test_empty_rows_do_not_count_toward_the_row_limit(tmp_path):
    assert len(read_content(tmp_path, CLEAN + ",\r\n" * 900, max_rows=2).cells) == 2
    workbook = write_workbook(tmp_path / "a.xlsx", [["patient"], ["a"]])
    for row in (*range(3, 200), 100_000):
        workbook.worksheets[-1].cell(row, 1).number_format = "0.00"
    workbook.worksheets[-1].cell(300, 1).value = "b"
    workbook.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx", ["patient"], 100).cells.index.tolist() == [2, 300]
