from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from otpdag.io import image_files
from otpdag.io.corpora import read_corpus
from otpdag.io.downloads import Source
from otpdag.io.layout import Dialect
from otpdag.io.series import read_piano_rolls
from otpdag.io.series_tables import as_series, read_steps

CLEAN = "year,count\n2001,12\n2002,0\n2003,7\n"


def write(text, name="input.csv"):
    Path(name).write_bytes(text.encode())
    return Path(name)


def series(text, columns=None, binary=False, **dialect):
    return as_series(read_steps(write(text), columns, None, None, Dialect(**dialect), binary), binary).splits["train"]


@pytest.mark.filterwarnings("ignore:Skipped", "ignore:The rows of")
@pytest.mark.parametrize("columns", [None, ["count"]])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.upper(),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("12", "12.0"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("0\n", "0\n\n,\n") + "\n",
        "Earthquakes, 2024\n\n" + CLEAN,
        "year,count\n2003,7\n2002,0\n2001,12\n\nSource: a survey\n* provisional\n",
        "Earthquakes,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "year,count\n2003,7\n2001,12\n2002,0",
        "Quakes, by year\ncount\n12\n0\n7\n",
        ",count\n0,12\n1,0\n2,7\n",
        CLEAN.replace(",", "  "),
        "Exported,2024-05-01\n" + CLEAN,
        CLEAN + "Total,19\n",
        CLEAN.replace("2003", "year,count\n2003"),
        "week,count\n51,12\n52,0\n1,7\n",
        "date;count\n30.01;12\n31.01;0\n01.02;7\n",
        "month,count\n11.2023,12\n12.2023,0\n01.2024,7\n",
    ],
)
def test_counts_as_people_save_them(text, columns):
    assert series(text, columns)[0].tolist() == [[12], [0], [7]]


def test_blank_cells_are_missing_and_sequences_are_gathered():
    values, lengths = series("sequence,a\nx,1\ny,2\nx,\ny,NA\nx,5\n")
    np.testing.assert_array_equal(values[:, 0], [1, np.nan, 5, 2, np.nan])
    assert lengths.tolist() == [3, 2]
    np.testing.assert_array_equal(series("date,n\n2024-01-01,\n2024-01-02,3\n")[0], [[np.nan], [3]])


@pytest.mark.parametrize("header", ["", "60,62,64\n", "C,D,E\n", "0,1,2\n"])
def test_binary_tables_with_any_header(header):
    assert series(f"{header}0,1,1\nTRUE,0,0\n", binary=True)[0].tolist() == [[0, 1, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (CLEAN.replace("12", "1.5"), None, "Row 2 .* '1.5' in column 'count'"),
        (CLEAN, ["cuont"], "Unknown column 'cuont'"),
        (CLEAN + "2004,1,234\n", None, "Row 5 .* more cells"),
        ("a,a\n1,2\n", None, "two columns"),
        ("tick,n\n" + "".join(f"{i},3\n" for i in range(20)), None, "time_column=tick"),
        ("\n", None, "empty"),
        ("101,102,103\n1,2,1\n0,3,2\n", None, "data.header=1"),
        ("count\n<5\n<5\n12\n", None, "Row 2 .* '<5'"),
        ("count\n2.000\n950\n", None, "Row 2 .* data.thousands=point"),
        ('count\n"2,300"\n950\n', None, "Row 2 .* data.thousands=comma"),
        ("count\n12,0\n7,0\n", None, "data.decimal=comma"),
        ("month,n\nJan,5\nFeb,6\nMar,7\nApr,2\nMay,3\nAll,23\n", None, r"Row 7 .* data.skip_rows=\[7\]"),
    ],
)
def test_ambiguous_tables_name_the_cause(text, columns, message):
    with pytest.raises(ValueError, match=message):
        series(text, columns)


@pytest.mark.parametrize(
    ("text", "dialect", "expected"),
    [
        ("count\n2.000\n950\n", {"thousands": "point"}, [[2000], [950]]),
        ('count\n"2,300"\n950\n', {"thousands": "comma"}, [[2300], [950]]),
        ("count\n12,0\n7,0\n", {"decimal": "comma"}, [[12], [7]]),
        ("101,102\n1,2\n0,3\n", {"header": 1}, [[1, 2], [0, 3]]),
        ("101,102\n1,2\n", {"header": "none"}, [[101, 102], [1, 2]]),
        (",0,1\n0,5,6\n1,7,8\n", {}, [[5, 6], [7, 8]]),
        ("Jan,5\nFeb,6\nTotal,11\n", {"keep_rows": [3], "header": "none"}, [[5], [6], [11]]),
        ("n\n3\n#N/A\n", {}, [[3], [np.nan]]),
    ],
)
def test_the_option_that_a_message_names_settles_it(text, dialect, expected):
    np.testing.assert_array_equal(series(text, ["column 2"] if "Jan" in text else None, **dialect)[0], expected)


def test_yes_and_no_are_bits():
    assert series("C,D\nyes,no\nNo,YES\n", binary=True)[0].tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("separator", [",", "\t"])
def test_a_stray_quote_swallows_no_document(separator):
    text = 'id,text\n1,one cat\n2,"two dogs\n3,three owls\n4,four" bees\n'.replace(",", separator)
    with pytest.raises(ValueError, match="line 3 .* data.quotes=false"):
        read_corpus(write(text), "text")
    assert len(read_corpus(write(text), "text", Dialect(quotes=False)).texts) == 4


def test_limits_and_encodings(monkeypatch):
    for encoding in ("utf-16", "cp1252"):
        (path := Path("other.csv")).write_text(CLEAN.replace("count", "Fälle"), encoding=encoding)
        with pytest.raises(ValueError, match="data.encoding="):
            read_steps(path, None, None, None)
        assert read_steps(path, None, None, None, Dialect(encoding=encoding)).features == ["Fälle"]
    monkeypatch.setattr("otpdag.io.tables.MAX_BYTES", 5)
    with pytest.raises(ValueError, match="larger than the limit"):
        series(CLEAN)


def test_every_row_of_an_octis_corpus_loads():
    write('\ufeffكتاب قلم\ttrain\tx\r\n"stray quote\tvalidation\ty\r\nnull nan\tTest\r\n', "corpus.tsv")
    corpus = read_corpus(Path(), None, None)
    assert corpus.texts == [["كتاب", "قلم"], ['"stray', "quote"], ["null", "nan"]]
    assert corpus.splits.tolist() == ["train", "val", "test"]
    write("a b;train;x\n", "corpus.tsv")
    with pytest.raises(ValueError, match="Line 1 .* a tab"):
        read_corpus(Path(), None, None)


def test_lines_folders_and_columns_give_the_same_tokens():
    Path("folder").mkdir()
    write("The Cats, purr", "folder/a.txt"), write("हिन्दी भाषा", "folder/b.txt"), write("junk", "folder/.hidden")
    lines, table = (
        write("The Cats, purr\n\nहिन्दी भाषा\n", "a.txt"),
        write('id,Text\n1,"The Cats,\npurr"\n2,हिन्दी भाषा\n'),
    )
    for path, column in ((Path("folder"), None), (lines, None), (table, "text")):
        assert read_corpus(path, column).texts == [["cats", "purr"], ["हिन्दी", "भाषा"]]


def test_a_note_that_training_lacks_is_named():
    rolls = read_piano_rolls(write('{"train": [[[60, 64], []]], "test": [[[60, 43]]]}'), Source("", ""))
    assert (rolls.splits["train"][0].tolist(), rolls.splits["test"][0].tolist()) == ([[1, 1], [0, 0]], [[1, 0]])
    assert "MIDI 43" in rolls.note


def test_a_folder_of_mixed_images(monkeypatch):
    for name, mode, size, colour in (
        ("a.PNG", "RGB", (32, 32), (1, 2, 3)),
        ("b.png", "L", (28, 28), 9),
        ("c.png", "RGBA", (33, 31), (0, 0, 0, 0)),
        ("d.png", "I;16", (8, 8), 0x8000),
    ):
        Image.new(mode, size, colour).save(name)
    write("words", "notes.txt")
    with pytest.warns(UserWarning, match="notes.txt"):
        loaded = image_files.read_images(Path(), None).train
    assert loaded.shape == (4, 32, 32, 3)
    assert loaded.mean((1, 2)).tolist() == [[1, 2, 3], [9] * 3, [255] * 3, [128] * 3]
    Path("notes.txt").unlink()
    Image.effect_noise((64, 64), 50).save("cut.jpg")
    Path("cut.jpg").write_bytes(Path("cut.jpg").read_bytes()[:900])
    with pytest.raises(ValueError, match="cut.jpg"):
        image_files.read_images(Path(), None)
    monkeypatch.setattr(image_files, "MAX_PIXELS", 1000)
    with pytest.raises(ValueError, match="a.PNG: it has more than 1,000 pixels"):
        image_files.read_images(Path(), None)


def test_numeric_ids_and_documents_keep_their_spelling():
    corpus = read_corpus(write("id,text\n007,1.50\n010,2e3\n"), "text")
    assert (corpus.ids, corpus.raw) == (["007", "010"], ["1.50", "2e3"])
