import csv
import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rootshift import RootshiftError, open_collection
from rootshift.adaptation.labelling.label_tables import read_target_labels
from rootshift.data.collection import Collection
from rootshift.data.items import LostItem
from rootshift.data.tabular.text_tables import read_text_table
from rootshift.data.tabular.writing import write_table
from tests.support import labels_by_name, read_csv, write_files

EXPECTED = {"mugs/a b.jpg": "coffee mug", "pens/é.png": "007"}
CLEAN = "path,label\nmugs/a b.jpg,coffee mug\npens/é.png,007\n"
IDS = {f"{n:03d}": ("cat", "dog")[n % 2] for n in range(8)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("tables"), *EXPECTED)


def table(file, header, row="{id},{label}"):
    lines = [header, *(row.format(id=key, label=label) for key, label in IDS.items())]
    file.parent.mkdir(exist_ok=True)
    file.write_text("\n".join(lines))
    return file


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "mugs/a b.jpg coffee mug\npens/é.png 007\n"),
        ("list.txt", "\ufeffmugs\\a b.jpg\tcoffee mug \r\n\r\n# pens\r\n.\\pens\\é.png  007"),
        ("list.txt", "path\tlabel\nmugs/a b.jpg\tcoffee mug\npens/é.png\t007\n"),
        ("list.txt", "mugs/a b.jpg,coffee mug\npens/é.png,007\n"),
        ("a.txt", "ID\tBild\tSorte\n1\tmugs/a b.jpg\tcoffee mug\n2\tpens/é.png\t007\n"),
        ("a.csv", CLEAN),
        ("a.csv", "file,coffee mug,007\nmugs/a b.jpg,1.00E+00,\npens/é.png,FALSE,TRUE\n"),
        ("a.csv", f"```csv\n{CLEAN}```\n"),
        ("a.csv", f"Image\n{CLEAN}{CLEAN}"),
        ("a.csv", "mugs/a b.jpg,coffee mug\npens/é.png,007\n"),
        ("a.csv", "Stock, 2024\n\nPhoto;Sort\nmugs/a b.jpg;coffee mug\npens/é.png;007\n"),
        ("a.csv", '\ufeff"Label";"File name";\r\n"coffee mug";"mugs/a b.jpg";\r\n007;pens/é.png;'),
        ("a.csv", "sep=;\nMy photos;\n;\npath;class\nmugs/a b.jpg;coffee mug\npens/é.png;007\n;\n"),
        ("a.csv", ",path, label\r0,mugs/a b.jpg, coffee mug\r1,pens/é.png, 007\r"),
        ("a.csv", 'path;label;"a,b,c,d"\nmugs/a b.jpg;coffee mug;1\npens/é.png;007;2\n'),
        ("a.csv", "filename, coffee mug, 007\nmugs/a b.jpg, 1, 0\npens/é.png, 0, 1\n"),
        ("a.TSV", "image\tnote\tlabel\nmugs/a b.jpg\tx, y\tcoffee mug\npens/é.png\t\t007\n"),
        (
            "a.jsonl",
            "\n".join(json.dumps({"file_name": p, "label": c}) for p, c in EXPECTED.items()),
        ),
        (
            "a.json",
            json.dumps([{"photo": p, "labels": [c]} for p, c in EXPECTED.items()], indent=1),
        ),
    ],
)
def test_saved_forms_give_the_clean_result(folder, name, text):
    (folder / name).write_bytes(text.encode())
    assert labels_by_name(folder / name) == EXPECTED
    assert open_collection(folder / name).skipped == ()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig", "utf-32"])
def test_encodings(folder, encoding):
    (folder / "a.csv").write_bytes(CLEAN.encode(encoding))
    assert labels_by_name(folder / "a.csv") == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("first,second\n1,2\n", "--image-root, or .* --path-column: first, second"),
        ("path,label\na.png,mug\nb.png,mug,red\n", "line 3"),
        ('path,label\na.png,"mug\nb.png,pen\n', "quote"),
        ("path,label\n,mug\n", "line 2: has no path"),
        ("path,label\n", "lists no files"),
        ("", "lists no files"),
        ("a,b\nmugs/a b.jpg,pens/é.png\n", "could be in a or b"),
        ("path,kind,site\nmugs/a b.jpg,x,y\n", "--label-column: kind, site"),
        ("path,label,Label\nmugs/a b.jpg,x,y\n", "two columns named label"),
        ("path,weight\nmugs/a b.jpg,0.25\n", "--label-column: weight"),
        ("path,x,y\nmugs/a b.jpg,1,1\n", r"line 2 has several labels \(x, y\)"),
        ("path,x,y,z\n" + "mugs/a b.jpg,1,0,0\n" * 5 + "pens/é.png,0,0,l", "line 7: z is neither"),
        ("path,class,xmin\nmugs/a b.jpg,x,1\nmugs/a b.jpg,y,9\n", "has two labels, x and y"),
    ],
)
def test_ambiguous_tables_name_the_cause(folder, content, message):
    (folder / "a.csv").write_text(content)
    with pytest.raises(RootshiftError, match=message):
        open_collection(folder / "a.csv").only_labelled()


def test_options_choose_columns_and_the_rest_stay_with_their_items(folder):
    rows = "pens/é.png,mugs/a b.jpg,x,north\ngone.jpg,pens/é.png,z,east\nmugs/a b.jpg,,y,south\n"
    (folder / "a.csv").write_text(f"left,right,kind,site\n{rows}")
    collection = open_collection(folder / "a.csv", path_column="left", label_column="kind")
    assert (collection.labels, collection.columns["site"]) == (("x", "y"), ["north", "south"])
    assert collection.select([1]).columns["site"] == ["south"]
    assert "line 3" in collection.skipped[0].reason
    # A target needs no labels, so it need not have the source's column for them.
    assert len(open_collection(folder / "a.csv", path_column="left", label_column="other")) == 2


@pytest.mark.parametrize(
    ("header", "row", "file"),
    [
        ("id,label", "{id},{label}", "train_images/{id}.png"),
        ("", "{id},{label}", "train_images/{id}.png"),
        ("Image,Sort", "{id}.png,{label}", "data/images/{id}.png"),
        ("lesion,dx", "{id},{label}", "part_{label}/{id}.JPG"),
        ("label,key", "{label},{id}.0", "{id}.png"),
        ("path,label", "set/{label}/{id}.png,{label}", "{label}/{id}.png"),
        ("path,label", "/kaggle/input/x/images/{id}.png,{label}", "images/{id}.png"),
    ],
)
def test_ids_and_foreign_paths_find_their_files(tmp_path, header, row, file):
    files = [file.format(id=key, label=label) for key, label in IDS.items()]
    write_files(tmp_path / "set", *files)
    collection = open_collection(table(tmp_path / "set" / "labels.csv", header, row))
    assert [item.location() for item in collection.items] == [f"{tmp_path}/set/{f}" for f in files]
    assert list(collection.labels) == list(IDS.values())


def test_accents_and_spaces_may_be_spelled_in_another_way(folder):
    (folder / "a.csv").write_text("mugs/a\xa0b.jpg,x\npens/e\u0301.png,y\n", encoding="utf-8")
    items = open_collection(folder / "a.csv").items
    assert [item.location() for item in items] == [str(folder / name) for name in EXPECTED]


def test_ids_in_several_folders(tmp_path):
    folders = ("train_images", "train_masks", "test_images")
    write_files(tmp_path, *(f"{folder}/{key}.png" for folder in folders for key in IDS))

    def folders_of(name, **options):
        items = open_collection(table(tmp_path / name, "id,label"), **options).items
        return {Path(item.location()).parent.name for item in items}

    assert (folders_of("train.csv"), folders_of("test.csv")) == ({folders[0]}, {folders[2]})
    assert folders_of("elsewhere/a.csv", image_root=tmp_path / folders[2]) == {folders[2]}
    with pytest.raises(RootshiftError, match=r"000 could be .* --image-root"):
        folders_of("labels.csv")


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("metadata.csv", "file_name,label", "{id}.png,{label}"),
        ("metadata.jsonl", "", '{{"file_name": "{id}.png", "label": "{label}"}}'),
    ],
)
def test_a_table_among_the_images_labels_its_folder(tmp_path, name, header, row):
    write_files(tmp_path, "train/extra.png", *(f"train/{key}.png" for key in IDS))
    table(tmp_path / "train" / name, header, row)
    expected = {f"train/{key}.png": label for key, label in IDS.items()}
    assert labels_by_name(tmp_path) == {**expected, "train/extra.png": None}


def test_a_workbook_with_a_title_numbers_and_a_second_sheet(tmp_path):
    write_files(tmp_path, *(f"{key}.png" for key in IDS))
    book = openpyxl.Workbook()
    for row in [["Inspection"], [], ["Part", "Grade"], *([n, n % 2 + 1.0] for n in range(8))]:
        book.active.append(row)
    book.create_sheet("Other").append(["000.png", "x"])
    book.save(tmp_path / "a.xlsx")
    collection = open_collection(tmp_path / "a.xlsx")
    assert (collection.labels, "a.xlsx:SHEET" in " ".join(collection.notes)) == (
        ("1", "2") * 4,
        True,
    )
    assert labels_by_name(tmp_path / "a.xlsx:Other") == {"000.png": "x"}


def test_pandas(folder, monkeypatch):
    monkeypatch.chdir(folder)
    frame = pd.DataFrame({"path": [*EXPECTED], "label": [*EXPECTED.values()]}, index=[7, 3])
    forms = [
        frame,
        frame.astype("category"),
        frame.set_index("path"),
        frame.to_dict("records"),
        frame.assign(image=[(folder / path).read_bytes() for path in EXPECTED]),
        (frame.path, frame.label),
        (frame.path.to_numpy(), frame[["label"]]),
        (frame.path.map(Path), pd.get_dummies(frame.label)),
    ]
    assert [labels_by_name(form) for form in forms] == [EXPECTED] * len(forms)
    assert open_collection(frame.assign(label=pd.array([1, None], "Int64"))).labels == ("1", None)
    assert open_collection(pd.DataFrame(np.ones((3, 4)))).holds_features
    assert open_collection(pd.DataFrame({"embedding": [*np.ones((3, 9))]})).holds_features


@pytest.mark.parametrize(
    ("given", "classes"),
    [
        (["1", "1.0", "01", "2", 2.0, "1.5"], ["1", "1", "1", "2", "2", "1.5"]),
        (["01", "02", "1.10", "1.1"], ["01", "02", "1.10", "1.1"]),
        (["cat", "NA", "", float("nan"), "None"], ["cat", None, None, None, "None"]),
        (["EU", "NA", "AS"], ["EU", "NA", "AS"]),
        (["caf\u00e9", "cafe\u0301 "], ["caf\u00e9", "caf\u00e9"]),
    ],
)
def test_labels_are_the_classes_that_the_user_means(given, classes):
    assert list(open_collection((np.zeros((len(given), 8, 8), "u1"), given)).labels) == classes


text = st.text("=+-@'\",;| \taé1杯€<>()", min_size=1, max_size=8).map(str.strip).filter(bool)


@given(
    st.lists(st.tuples(text, text, text), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_table_that_csv_writes_reads_back(rows, delimiter, encoding, quoting):
    rows = [("path", "label", "note"), *((f"{path}.jpg", *rest) for path, *rest in rows)]
    csv.writer(stream := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(rows)
    found = read_text_table("a.csv", stream.getvalue().encode(encoding), ".csv").columns
    assert [tuple(found), *zip(*found.values(), strict=True)] == rows


@given(st.binary(max_size=60) | st.text(',;"\n\t{}[]:a1.png').map(str.encode), st.data())
def test_any_bytes_give_a_collection_or_a_message(folder, content, data):
    file = folder / data.draw(st.sampled_from(["b.csv", "b.txt", "b.jsonl", "b.xlsx", "b.parquet"]))
    file.write_bytes(data.draw(st.sampled_from([b"", CLEAN.encode()])) + content)
    try:
        assert len(open_collection(file))
    except RootshiftError as error:
        assert file.name in str(error)


odd_name = st.text("=+-@'\",;\\ \t\r\naé1杯\udce9", max_size=6)


@given(st.lists(st.tuples(odd_name, text), min_size=1, max_size=4))
def test_our_own_tables_hold_no_formula_and_read_back_with_any_names(folder, rows):
    is_text = not any("\udce9" in name for name, _ in rows)
    labels = {f"{n}{row}.jpg": label if is_text else "x" for row, (n, label) in enumerate(rows)}
    write_table(folder / "c.csv", ("path", "label"), labels.items())
    target = Collection.of("target", (LostItem(name, "") for name in labels))
    answers = read_target_labels(folder / "c.csv", target, [*labels.values()]).answers
    assert {name: answer.label for name, answer in answers.items()} == labels
    for row in read_csv(folder / "c.csv") if is_text else ():
        assert all(cell[0] not in "=+-@" or cell[1:].isdigit() for cell in row.values())
