import pytest

from gbmviewer.core.errors import InputError
from gbmviewer.io.patient import MANIFEST, Patient
from gbmviewer.io.pseudonym_store import open_pseudonym_store
from gbmviewer.workflows.clinical import read_clinical, store_clinical
from tests.support.enhancement_projects import add_visit, read_directory_contents


@pytest.fixture
def pseudonyms(tmp_path):
    """By hospital ID. Two people share 5555."""
    with open_pseudonym_store() as key:
        id_pairs = [
            (name, key.get_or_create_pseudonym(f"person {index}", name))
            for index, name in enumerate(("0012345", "H-77", "5555", "5555"))
        ]
    for name in (*(pseudonym for _, pseudonym in id_pairs), "Mü3"):
        add_visit(tmp_path / "project" / name)
    return dict(id_pairs)


@pytest.fixture
def match_table(tmp_path, pseudonyms):
    def match_table(text):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return read_clinical(tmp_path / "table.csv", tmp_path / "project")

    return match_table


def test_only_site_response_and_chosen_columns_are_stored(match_table, pseudonyms):
    table = match_table(
        "Patient;MRN;Site;Response;Weight kg;Secret\n"
        "Doe, Jane;12345;Bern;yes;70,5;s3cret\nRoe, Rick;h-77;Ulm;0;81;s3cret\n"
        "Poe, Al;5555;Ulm;1;60;s3cret\nLoe, Ed;404;Ulm;1;60;s3cret\n"
    )
    assert table.unmatched == ["line 4: 5555 fits several patients", "line 5: 404"]
    assert len(table.without_row) == 3 and table.optional_columns == ["Weight kg", "Secret"]
    assert store_clinical(table, ["weight KG"]) == ["Weight kg"]
    records = [Patient.open(table.project / pseudonyms[name]).record for name in ("0012345", "H-77")]
    assert [(record.site, record.response, record.clinical) for record in records] == [
        ("Bern", 1, {"Weight kg": "70.5"}),
        ("Ulm", 0, {"Weight kg": "81"}),
    ]
    stored = b"".join(read_directory_contents(table.project).values())
    assert not any(word in stored for word in (b"Doe", b"12345", b"h-77", b"s3cret"))


def test_ids_match_as_spreadsheets_and_other_systems_spell_them(match_table, pseudonyms):
    table = match_table(f"id,site\n12345.0,a\n{pseudonyms['H-77'].lower()},b\nMu\u03083,c\n")
    assert list(table.rows) == [pseudonyms["0012345"], pseudonyms["H-77"], "Mü3"]


def test_a_later_table_preserves_columns_that_it_omits(match_table):
    store_clinical(match_table("id,site,response,Age,MGMT\nMü3,Bern,1,60,yes"), ["age", "mgmt"])
    table = match_table("id,age\nMü3,61")
    store_clinical(table, ["age"])
    record = Patient.open(table.project / "Mü3").record
    assert (record.site, record.response, record.clinical) == ("Bern", 1, {"MGMT": "yes", "age": "61"})


@pytest.mark.parametrize(
    ("heading", "cell"),
    [
        ("Last name", "Doe"),
        ("DOB", "x"),
        ("E-mail", "x"),
        ("Case", "0012345"),
        ("Remark", "see file 0012345, page 2"),
        ("Surgery date", "44259"),
        *(
            ("Surgery", date)
            for date in ("2021-03-04T10:00", "4.3.21", "20210304", "4 Mar 2021", "March 4, 2021")
        ),
    ],
)
def test_columns_that_identify_cannot_be_stored(match_table, heading, cell):
    table = match_table(
        f"mrn;{heading};dose;marker\n0012345;{cell};60.25;2 markers 12\n999;other;0.20210304;may\n"
    )
    assert table.optional_columns == ["dose", "marker"]
    with pytest.raises(InputError, match=r"cannot be stored: the (column|heading) "):
        store_clinical(table, [heading])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,response\nH-77,PR", "line 2: the response 'PR' is unclear"),
        ("id,site\nH-77,a\nh-77,b", "line 3: h-77 has a second row"),
        ("id,site\n404,a", "none of the table's IDs"),
        ("id,mrn,site\nMü3,H-77,a", "line 2: id and mrn name different patients"),
    ],
)
def test_an_ambiguous_table_is_rejected(match_table, text, message):
    with pytest.raises(InputError, match=rf"table\.csv: {message}"):
        match_table(text)


def test_dates_that_lost_their_format_cannot_be_stored(match_table):
    table = match_table("id,surgery,platelets\nH-77,44259,45000\nMü3,43831,210000\n404,44525,38000")
    assert table.optional_columns == ["platelets"]


def test_a_damaged_patient_stops_the_join_before_it_begins(match_table):
    table = match_table("id,site\nH-77,a\nMü3,b")
    (table.project / "Mü3" / MANIFEST).write_text("{")
    before = read_directory_contents(table.project)
    with pytest.raises(InputError, match="damaged"):
        store_clinical(table)
    assert read_directory_contents(table.project) == before


def test_thousands_are_stored_as_digits_or_not_at_all(match_table):
    table = match_table("id;weight;survival;dose\nMü3;70,5;1.203;1.200\nH-77;81;987;2.400")
    with pytest.raises(InputError, match=r"dose cannot be stored: line 2: .* could be thousands"):
        store_clinical(table, ["dose"])
    store_clinical(table, ["weight", "survival"])
    assert Patient.open(table.project / "Mü3").record.clinical == {"weight": "70.5", "survival": "1203"}
