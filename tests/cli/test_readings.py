"""The one reading that fits a text file gives the right values, and two bring a question."""

import csv
import io
import os
import re
import threading
from datetime import datetime as at
from datetime import time
from pathlib import Path

import pytest

from tabdet.files import tables
from tabdet.files.options import DataOptions
from tabdet.files.source import opened


def written(delimiter=",", **columns):
    out = io.StringIO()
    rows = zip(*columns.values(), strict=True)
    csv.writer(out, delimiter=delimiter).writerows([[*columns, "n"], *([*r, 1] for r in rows)])
    return out.getvalue()


def values(rows):
    return {name: own.tolist() for name, own in rows.X.arrays.items()}


JANUARY, MAY = at(2024, 1, 31), at(2024, 5, 2)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12,5", "0,25", "3"], [12.5, 0.25, 3]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1,234", "-2,000.5"], [1234, -2000.5]),
        (["1.234", "2.000,5"], [1234, 2000.5]),
        (["1 234", "2\u202f000,5"], [1234, 2000.5]),
        (["\u22121.5", "1e\u22122", "\uff17"], [-1.5, 0.01, 7]),
        (["(1.5)", "2", "(30)"], [-1.5, 2, -30]),
        (["1.234,5-", "2-", "3"], [-1234.5, -2, 3]),
        (["1'234", "2\u2019000.5"], [1234, 2000.5]),
        (["31/01/2024", "02/05/2024"], [JANUARY, MAY]),
        (["1/31/2024", "5/2/2024"], [JANUARY, MAY]),
        (["1/31/24", "5/2/24"], [JANUARY, MAY]),
        (["2024.01.31", "2024.05.02"], [JANUARY, MAY]),
        (["31 January 2024", "2nd May 2024"], [JANUARY, MAY]),
        (["31-JAN-24", "2-Sept-24"], [JANUARY, at(2024, 9, 2)]),
        (["Jan 31, 2024", "September 2, 2024"], [JANUARY, at(2024, 9, 2)]),
        (["1/31/2024 12:05 AM", "5/2/2024"], [at(2024, 1, 31, 0, 5), MAY]),
        (["31.01.2024 1:05:07 pm", "02.05.2024 02:00+02:00"], [at(2024, 1, 31, 13, 5, 7), MAY]),
        (["03/03/2024"], [at(2024, 3, 3)]),
    ],
)
def test_one_spelling_is_taken_and_said(cells, expected, read, capsys):
    assert values(read(written(x=cells)).rows)["x"] == expected
    (line,) = capsys.readouterr().err.splitlines()
    assert "'x'" in line and any(repr(cell) in line for cell in cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "0.5"], [1.234, 0.5]),
        (["07", "12"], [7, 12]),
        (["2024-01-31T02:00+02:00", "2024/5/2 0:00 UTC"], [JANUARY, MAY]),
        (["9:05", "1:30 PM"], [time(9, 5), time(13, 30)]),
        (['He said, "no" , twice', "a\n  \nb;c", '5" nail', "12 Main St", "```"], None),
    ],
)
def test_cells_that_need_no_word(cells, expected, read, capsys):
    assert values(read(written(x=cells)).rows)["x"] == (expected or cells)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("cells", "option", "meant"),
    [
        (["1.250", "870"], {"decimal": "."}, 1.25),
        (["1.250", "870"], {"thousands": "."}, 1250),
        (["1,234", "2,500"], {"thousands": ","}, 1234),
        (["1,234", "2,500"], {"decimal": ","}, 1.234),
        (["1,2", "2,4", "3"], {"decimal": ","}, 1.2),
        (["02/05/2024 0:00", "03/03/2024"], {"date_format": "%d/%m/%Y"}, MAY),
        (["24-01-31", "24-05-02"], {"date_format": "%y-%m-%d"}, JANUARY),
    ],
)
@pytest.mark.parametrize("delimiter", ",;")
def test_two_readings_bring_a_question(cells, option, meant, delimiter, read):
    content, ((name, value),) = written(delimiter, x=cells), option.items()
    with pytest.raises(ValueError, match=f"'x'.*'{cells[0]}'.*two ways.*--data.{name} \"?{value}"):
        read(content)
    assert values(read(content, **option).rows)["x"][0] == meant


def test_other_columns_settle_a_doubt_if_they_agree(read):
    def x(**columns):
        return values(read(written(";", **columns)).rows)["x"]

    assert x(x=["1.234"], a=["0,5"]) == x(x=["1,234"], a=["0.5"]) == [1234]
    assert x(x=["1.234"], a=["0.5"]) == [1.234]
    assert x(x=["02/05/2024"], a=["31/01/2024"]) == [MAY]
    assert x(x=["5,1", "4,9"]) == [5.1, 4.9]
    for columns in (
        {"x": ["1.234"], "a": ["0,5"], "b": ["0.5"]},
        {"x": ["02/05/2024"], "a": ["31 Jan 2024"]},
        {"x": ["1.250", "870"], "a": ["0.5", "1"]},
        {"x": ["1,2", "3,4"], "a": ["0.5", "1"]},
    ):
        with pytest.raises(ValueError, match="two ways"):
            x(**columns)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["0,5", "1,5", "2.5"], {}),
        (["1,2", "3", "1,2,3"], {}),
        (["(1)", "3", "(-2)"], {}),
        (["2024-01-31", "2024-01-31", "0001-01-01T00:00+05:00"], {}),
        (["31/01/2024", "30/01/2024", "01/31/2024"], {}),
        (["01/02/2024", "02/02/2024", "01/31/2024"], {"date_format": "%d/%m/%Y"}),
    ],
)
def test_a_column_has_one_spelling(cells, options, read):
    with pytest.raises(ValueError, match=re.escape(f"row 3 has '{cells[2]}'")):
        read(written(";", x=cells, a=["0,5"] * 3), **options)


def test_the_last_row_settles_the_first(read):
    columns = {"x": ["1,234"] * 3000 + ["1,000,000"], "day": ["05/02/2024"] * 3000 + ["01/31/2024"]}
    found = values(read(written(**columns)).rows)
    assert (found["x"][0], found["day"][0]) == (1234, MAY)


def test_codes_keep_their_digits(read):
    codes = {"zip": ["02208", "2208"], "card": ["12345678901234567", "12345678901234568"]}
    table = read(written(**codes, ticked=["1,2", "1,20"]), categorical="ticked")
    assert values(table.rows) == codes | {"ticked": ["1,2", "1,20"], "n": [1, 1]}
    assert table.listed["categorical_features"] == ["ticked", "zip", "card"]
    assert values(read(written(**codes), categorical="[]").rows)["zip"] == [2208, 2208]


def test_a_later_file_follows_training_only_in_doubt(read, capsys):
    table = read(written(";", x=["1.234,5"], day=["31/01/2024"], note=["seen"]), target="n")

    def later(delimiter, x, day):
        Path("new.csv").write_text(written(delimiter, x=[x], day=[day], note=["new words"]))
        with opened("new.csv") as source, pytest.warns(UserWarning, match="never saw"):
            return list(values(tables.read_like(table, source, DataOptions())).values())

    assert later(";", "1.234", "02/05/2024") == [[1234], [MAY], ["new words"]]
    assert capsys.readouterr().err.count("of new.csv, reading") == 2
    assert later(";", "1.25", "01/31/2024")[:2] == [[1.25], [JANUARY]]
    Path("new.csv").write_text(written(",", x=["1.234"], day=["02/05/2024"], note=["seen"]))
    with opened("new.csv") as source, pytest.raises(ValueError, match=r"'x'.*two ways"):
        tables.read_like(table, source, DataOptions())


TABLE = "town,size,y\nNew York,1.5,a\nEly,20,b\n"
LAYOUTS = {
    "title": "Report\n\n" + TABLE,
    "padded title": "y,,\n,,\n" + TABLE,
    "details": "# Exported: 2024-01-31\nBy,me\nRows,2\n" + TABLE,
    "sep": "\ufeffsep=;\n" + TABLE.replace(",", ";"),
    "title with commas": "Sales, 2024\nBy me, today\ntown;size;y\nNew York;1,5;a\nEly;20,0;b\n",
    "words": 'town size y\n"New York" 1.5 a\nEly 20 b\n',
    "left": "town      size  y\nNew York  1.5   a\nEly       20    b\n",
    "right": "    town size y\nNew York  1,5 a\n     Ely 20,0 b\n",
    "index": "       town  size  y\n0  New York   1.5  a\n1       Ely  20.0  b\n",
    "aligned title": "Report of y\n\ntown      size  y\nNew York  1.5   a\nEly       20    b\n",
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_found_and_said(name, read, capsys):
    table = read(LAYOUTS[name], target="y")
    assert values(table.rows) == {"town": ["New York", "Ely"], "size": [1.5, 20]}
    assert table.rows.y.tolist() == ["a", "b"]
    err = capsys.readouterr().err
    assert "above the table" in err or "between spaces" in err


def test_aligned_times_gaps_and_names_of_two_words(read):
    lines = [
        "               seen unit price note y",
        "2024-01-31 00:00:00        1.5      a",
        "2024-05-02 00:00:00        2.5 fine b",
    ]
    expected = {"seen": [JANUARY, MAY], "unit price": [1.5, 2.5], "note": [None, "fine"]}
    assert values(read("\n".join(lines), target="y").rows) == expected
    lines[0] = "seen                unit_price note y"
    assert values(read("\n".join(lines), target="y").rows)["seen"] == [JANUARY, MAY]


def test_the_last_column_is_before_a_last_separator(read):
    assert read("1.5,a,\n2.5,b,\n", target="-1").rows.y.tolist() == ["a", "b"]


@pytest.mark.parametrize("top", ["", "Report\n", "Report;;\n"])
def test_decimal_commas_without_a_header(top, read):
    found = values(read(top + "4,5;2,0;a\n1,5;3,5;b\n", target="-1").rows)
    assert found == {"column0": [4.5, 1.5], "column1": [2, 3.5]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,y\n1,2,3\n4,5,6\n7,8,9\n", "line 1, 'a,y', has too few fields for a table of 3"),
        ('a,y\n1,"b\n2,c\n3,"d"\n', "line 2, .* quote that is never closed"),
        ("1,inf,0.5\n2,3,1.5\n4,5,2.5\n", "row 1 has 'inf'"),
    ],
)
def test_no_row_is_lost_to_a_fault(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content, target="-1")


def test_a_last_row_that_only_starts_with_total(read):
    with pytest.warns(UserWarning, match="Total Recall"):
        assert read(written(x=["Up", "Heat", "Total Recall"])).is_kept.sum() == 3


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(read):
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=[TABLE], daemon=True).start()
    assert values(read(path="pipe").rows)["size"] == [1.5, 20]


def test_messages_say_where_the_fault_is_and_what_to_do(read):
    with pytest.raises(ValueError, match=r"as times.*unknown, pass it as --data.missing") as error:
        read("t,y\n10:30,1\n11:45,2\n12:00,3\nnoon,4\n", target="y")
    assert "--data.decimal" not in str(error.value)
    with pytest.warns(UserWarning, match=r"are read as one category in 'c' of t\.csv"):
        read("c,y\n1,1\n1.0,2\n2,3\n", target="y", categorical="c")
    with pytest.warns(UserWarning, match="row of totals. It is read as data"):
        read("c,y\na,1\nb,2\nb,3\nTotal Ltd,4\n", target="y")
    with pytest.raises(ValueError, match=r"Line 1 of t\.csv looks like a title"):
        read("Sales,May,,,,\n1,2,3,4,5,6\n5,6,7,8,9,0\n", target="-1")
