import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rootshift import RootshiftError, open_collection
from rootshift.data.tables import read_rows, write_table
from tests.support import read_csv

EXPECTED = [("mugs/a b.jpg", "coffee mug"), ("pens/é.png", "007")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "mugs/a b.jpg coffee mug\npens/é.png 007\n"),
        ("list.txt", "\ufeffmugs\\a b.jpg\tcoffee mug \r\n\r\n# pens\r\n.\\pens\\é.png  007"),
        ("list.txt", "path\tlabel\nmugs/a b.jpg\tcoffee mug\npens/é.png\t007\n"),
        ("a.csv", "path,label\nmugs/a b.jpg,coffee mug\npens/é.png,007\n"),
        ("a.csv", "mugs/a b.jpg,coffee mug\npens/é.png,007\n"),
        ("a.csv", '\ufeff"Label";"File name";\r\n"coffee mug";"mugs/a b.jpg";\r\n007;pens/é.png;'),
        ("a.csv", "sep=;\nMy photos;\n;\npath;class\nmugs/a b.jpg;coffee mug\npens/é.png;007\n;\n"),
        ("a.csv", ",path, label\r0,mugs/a b.jpg, coffee mug\r1,pens/é.png, 007\r"),
        ("a.csv", 'path;label;"a,b,c,d"\nmugs/a b.jpg;coffee mug;1\npens/é.png;007;2\n'),
        ("a.TSV", "image\tnote\tlabel\nmugs/a b.jpg\tx, y\tcoffee mug\npens/é.png\t\t007\n"),
    ],
)
def test_saved_forms_give_the_clean_result(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert [(row.path, row.label) for row in read_rows(tmp_path / name)] == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\né.png,a\n".encode("cp1252"), "CSV UTF-8"),
        ("path\tlabel\na.png\ta\n".encode("utf-16"), "CSV UTF-8"),
        (b"first,second\n1,2\n", "column named path"),
        (b"path,label\na.png,mug\nb.png,mug,red\n", "line 3"),
        (b'path,label\na.png,"mug\nb.png,pen\n', "quote"),
        (b"path,label\n,mug\n", "line 2: has no path"),
        (b"path,label\n", "lists no files"),
    ],
)
def test_ambiguous_tables_name_the_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(RootshiftError, match=message):
        read_rows(tmp_path / "a.csv")


def test_paths_are_relative_to_the_file_and_missing_ones_give_their_line(tmp_path):
    for name in "ab":
        Image.new("RGB", (4, 4)).save(tmp_path / f"{name}.png")
    (tmp_path / "list.txt").write_text("a.png x\n\ngone.png x\nb.png y\n")
    collection = open_collection(tmp_path / "list.txt")
    assert [item.path for item in collection.items] == [tmp_path / "a.png", tmp_path / "b.png"]
    assert "line 3" in collection.skipped[0].reason


text = st.text("=+-@'\",; \taé1杯<>()", min_size=1, max_size=8).map(str.strip).filter(bool)


@given(st.lists(st.tuples(text, text), min_size=1, max_size=4))
def test_written_text_is_no_formula_and_reads_back_exactly(tmp_path_factory, rows):
    file = tmp_path_factory.mktemp("table") / "a.csv"
    rows = [(f"{path}.jpg", label) for path, label in rows]
    write_table(file, ("path", "label"), rows)
    assert [(row.path, row.label) for row in read_rows(file)] == rows
    for row in read_csv(file):
        assert all(cell[0] not in "=+-@" or cell[1:].isdigit() for cell in row.values())
