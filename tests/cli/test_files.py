"""Files as people save them give the clean file's result, or a message that says what to pass."""

import gzip
import io
import os
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tabdet
from tabdet.files import columns
from tests.cli.options import FIT, TREES


def text(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def respelt(frame, name, spell, **options):
    return text(frame.assign(**{name: frame[name].map(spell, na_action="ignore")}), **options)


def with_cell(frame, name, value):
    frame = frame.astype({name: object})
    frame.loc[frame[name].isna() if frame[name].isna().any() else [150], name] = value
    return text(frame)


def python_model(frame):
    return tabdet.BoostClassifier(verbose=0, **TREES).fit(
        frame.drop(columns="churn"), frame["churn"]
    )


def assert_reads_as_clean(run, frame, path, options=""):
    model = python_model(frame)
    assert run(f"{FIT} --data.path '{path}' {options}").fingerprint == model.fingerprint_
    model.save("python.tabdet")
    out = run(f"predict python.tabdet '{path}' {options}").out
    found = pd.read_csv(io.StringIO(out), float_precision="round_trip")
    assert np.array_equal(found.iloc[:, 1:], model.predict_proba(frame))


SAME = {
    "clean": text,
    "tabs": lambda f: text(f, sep="\t"),
    "byte order mark": lambda f: "\ufeff" + text(f),
    "crlf": lambda f: text(f).replace("\n", "\r\n"),
    "mixed line ends": lambda f: text(f).replace("\n", "\r\n", 50),
    "all quoted": lambda f: text(f, quoting=1),
    "spaces": lambda f: text(f, sep=";").replace(";", " ; "),
    "spaces around quotes": lambda f: text(f, sep=";", quoting=1).replace(";", "  ;  "),
    "pandas' index": lambda f: f.to_csv(lineterminator="\n"),
    "blank lines": lambda f: "\n" + text(f).replace("\n", "\n\n  \n", 3) + ",,,,,,\n\n",
    "last comma": lambda f: text(f).replace("\n", ",\n"),
    "NA": lambda f: text(f, na_rep="NA"),
    "question marks": lambda f: text(f, na_rep="?"),
    "header case": lambda f: text(f.rename(columns=str.upper)),
    "accents apart": lambda f: unicodedata.normalize("NFD", text(f)),
    "exponents": lambda f: respelt(f, "size", "{:.12E}".format),
    "flags": lambda f: respelt(f, "flag", lambda flag: str(flag).upper()),
    "time zones": lambda f: respelt(f, "day", "{:%Y-%m-%d}T02:00:00+02:00".format),
    "German, with a title": lambda f: (
        "Bericht\n\n" + text(f, sep=";", decimal=",", date_format="%d.%m.%Y")
    ),
}


@pytest.mark.parametrize("form", SAME)
@pytest.mark.slow
def test_same_result(form, run, frame):
    Path("saved.csv").write_bytes(SAME[form](frame).encode())
    assert_reads_as_clean(run, frame, "saved.csv")


# form: (text, what the message says, the options that correct it)
ASKED = {
    "thousands points": (
        lambda f: respelt(f, "visits", lambda n: f"{n:,}".replace(",", ".")),
        ["'visits'", "two ways", '--data.decimal "," --data.thousands "."'],
        None,
    ),
    "either first": (
        lambda f: text(f[f["day"].dt.day <= 12], date_format="%m/%d/%Y"),
        ["'day'", '"%d/%m/%Y" or --data.date_format "%m/%d/%Y"'],
        None,
    ),
    "stray word": (
        lambda f: with_cell(f, "size", "unknown"),
        ["'size'", "'unknown'", "--data.missing"],
        "--data.missing unknown",
    ),
    "stray date": (lambda f: with_cell(f, "day", "soon"), ["'day'", "row 151", "'soon'"], None),
    "infinity": (lambda f: with_cell(f, "ratio", "inf"), ["'ratio'", "row 151", "'inf'"], None),
    "currency": (lambda f: respelt(f, "visits", "${}".format), ["'visits'", "'$0'", "unit"], None),
    "a field too many": (
        lambda f: text(f) + "1,2,Ely,,,4,no,8\n",
        ["line 202", "too many fields for a table of 7 columns", "Correct"],
        None,
    ),
    "cut short": (lambda f: text(f)[:-12], ["line 201", "too few fields"], None),
    "open quote": (
        lambda f: text(f) + '1,2,"Ely,,,4,no\n1,2,Ely,,,4,no\n',
        ["line 202", "never closed"],
        None,
    ),
    "twin columns": (lambda f: text(f.rename(columns={"ratio": "size"})), ["2 columns"], None),
    "empty": (lambda f: "", ["is empty"], None),
    "header only": (lambda f: text(f[:0]), ["no rows"], None),
}


@pytest.mark.parametrize("form", ASKED)
@pytest.mark.slow
def test_message_then_same_result(form, run, frame):
    make, parts, options = ASKED[form]
    Path("saved.csv").write_bytes(make(frame).encode())
    python_model(frame).save("python.tabdet")
    for command in (f"{FIT} --data.path saved.csv", "predict python.tabdet saved.csv"):
        result = run(command, fails=True)
        assert all(part in result.err for part in parts), result.err
    if options:
        assert_reads_as_clean(run, frame, "saved.csv", options)


def test_a_row_of_totals_is_refused(run):
    Path("train.csv").write_text("town,size,churn\nAyr,1,1.5\nEly,2,2.5\nAyr,4,1\nTotal,7,5\n")
    assert "'Total'" in run(FIT, fails=True).err


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.slow
def test_other_encodings(encoding, run, frame):
    Path("saved.csv").write_bytes(text(frame).encode(encoding))
    message = run(f"{FIT} --data.path saved.csv", fails=True).err
    assert "--data.encoding" in message
    assert_reads_as_clean(run, frame, "saved.csv", f"--data.encoding {encoding}")
    assert "nonsense" in run(f"{FIT} --data.encoding nonsense", fails=True).err


LIKE_A_PATTERN = "a [1].parquet" if os.name == "nt" else "a [1]*.parquet"  # Windows forbids a *.


@pytest.mark.parametrize("name", [LIKE_A_PATTERN, "size=3/it''s.PARQUET", "t.csv.gz"])
@pytest.mark.slow
def test_formats_and_odd_paths(name, run, frame):
    frame = frame.astype({"ratio": "float32"}) if name != "t.csv.gz" else frame
    path = Path(name.replace("''", "'"))
    path.parent.mkdir(exist_ok=True)
    frame[:50].to_parquet("a 1.parquet")  # It matches the first name, were that a pattern.
    if name == "t.csv.gz":
        path.write_bytes(gzip.compress(text(frame).encode()))
    else:
        frame.assign(day=frame["day"].dt.tz_localize("UTC")).to_parquet(path)
    assert_reads_as_clean(run, frame, name.replace("''", "'\"'\"'"))


def test_parquet_keeps_words_and_refuses_lists(run, frame):
    frame = frame.assign(town=frame["town"].replace({"Ely": "NA", "Diss": " 007"}))
    frame.to_parquet("t.parquet")
    assert_reads_as_clean(run, frame, "t.parquet")
    frame.assign(tags=[[1]] * 200).to_parquet("t.parquet")
    assert "--data.ignore" in run(f"{FIT} --data.path t.parquet", fails=True).err
    Path("t.parquet").write_text("not Parquet at all")
    assert "Cannot read t.parquet" in run(f"{FIT} --data.path t.parquet", fails=True).err


def test_a_file_without_a_header(run, frame):
    frame = frame[["size", "churn", "town", "visits"]]
    Path("bare.csv").write_text(text(frame, header=False), "utf-8")
    result = run(f"{FIT} --data.path bare.csv --data.target column1")
    assert result.fingerprint == python_model(frame).fingerprint_ and "not a header" in result.out
    Path("inputs.csv").write_text(text(frame.drop(columns="churn"), header=False), "utf-8")
    expected = run("predict m.tabdet bare.csv").out
    assert run("predict m.tabdet inputs.csv").out == expected and expected.count("\n") == 201
    assert "--data.header true" in run(f"{FIT} --data.path bare.csv", fails=True).err
    python_model(frame).save("named.tabdet")
    assert "--data.header false" in run("predict named.tabdet inputs.csv", fails=True).err
    assert run("predict named.tabdet inputs.csv --data.header false").out == expected


def test_prediction_reads_by_the_schema(run, frame):
    """Alone, these rows would look like numbers, and like a column without a kind."""
    frame["town"] = frame["town"].replace({"Ely": "007", "Diss": "7"}).fillna("Ayr")
    frame["visits"] %= 3
    frame.to_csv("train.csv", index=False)
    run(f"{FIT} --model.categorical_features visits")
    rows = frame[frame["town"].isin(["007", "7"])].assign(day=None)
    rows.assign(note="x", visits=rows["visits"] * 1.0).iloc[:, ::-1].to_csv("new.csv", index=False)
    found = pd.read_csv(io.StringIO(run("predict m.tabdet new.csv").out))
    model = tabdet.BoostClassifier(categorical_features=["visits"], verbose=0, **TREES)
    model.fit(frame.drop(columns="churn"), frame["churn"])
    assert tabdet.load("m.tabdet").fingerprint_ == model.fingerprint_
    np.testing.assert_allclose(found.iloc[:, 1:], model.predict_proba(rows), rtol=1e-12)


def test_unseen_categories_are_counted(run, frame):
    run(FIT)
    frame[:3].assign(town=["Ely", "Oban", "Oban"]).to_csv("new.csv", index=False)
    assert "In 2 row(s)" in run("predict m.tabdet new.csv").err


def test_prediction_spells_as_training_did(run, frame):
    Path("train.csv").write_text(text(frame, sep=";", decimal=","), "utf-8")
    run(FIT)
    Path("new.csv").write_text("size;ratio;town;flag;day;visits\n1,234;1;Ely;true;01.02.2024;1")
    err = run("predict m.tabdet new.csv", fails=True).err
    assert "reading '1,234' as 1.234" in err and "'01.02.2024', which" in err
    run(f"{FIT} --data.decimal ,")
    result = run("predict m.tabdet train.csv")
    assert "--data.decimal ','" in result.err
    frame.to_csv("new.csv", index=False)
    assert "--data.decimal" in run("predict m.tabdet new.csv", fails=True).err
    assert run("predict m.tabdet new.csv --data.decimal .").out == result.out


@pytest.mark.parametrize(
    ("no", "yes", "value"),
    [
        ("no", "yes", str),
        ("FALSE", "TRUE", "TRUE".__eq__),
        ("02", "10", int),
        ("-1.0", "+1.0", float),
    ],
)
@pytest.mark.slow
def test_labels_come_back_as_they_were_spelt(no, yes, value, run, frame):
    frame["churn"] = np.where(frame["churn"] == "yes", yes, no)
    frame.to_csv("train.csv", index=False)
    model = python_model(frame.assign(churn=frame["churn"].map(value)))
    assert run(FIT).fingerprint == model.fingerprint_
    found = pd.read_csv(io.StringIO(run("predict m.tabdet train.csv").out), dtype=str)
    assert list(found) == ["prediction", f"probability_{no}", f"probability_{yes}"]
    assert found["prediction"].map(value).tolist() == model.predict(frame).tolist()
    assert (
        f"{model.score(frame, frame['churn'].map(value)):.5g}" in run("test m.tabdet train.csv").out
    )


def test_missing_targets(run, frame):
    frame.assign(churn=frame["churn"].mask(frame.index % 50 == 7, "NA")).to_csv(
        "train.csv", index=False
    )
    assert "4 row(s) of train.csv, first in data row 8" in run(FIT, fails=True).err
    kept = python_model(frame[frame.index % 50 != 7])
    assert run(f"{FIT} --data.drop_unlabelled true").fingerprint == kept.fingerprint_
    assert "'NA' (4)" in run(f"{FIT} --data.not_missing NA").out


def test_chunks_leave_no_trace(run, frame, monkeypatch):
    run(FIT)
    whole = run("predict m.tabdet train.csv --keep visits").out
    monkeypatch.setattr(columns, "_CELLS_PER_CHUNK", 100)
    assert run(FIT).fingerprint == python_model(frame).fingerprint_
    assert run("predict m.tabdet train.csv --keep visits").out == whole
    Path("train.csv").write_text(with_cell(frame, "ratio", "oops"), "utf-8")
    assert "data row 151" in run(FIT, fails=True).err


def test_faults_beyond_the_sample(read):
    rows = "a,b,churn\n" + "1,x,no\n2,y,yes\n" * 1000
    for fault in ("1,234,x,no\n", '1,x,"no\n2,y,yes\n', "1,x\n"):
        with pytest.raises(ValueError, match="line 2002, "):
            read(rows + fault)


def test_a_delimiter_that_is_in_doubt(run):
    Path("train.csv").write_text("4;a,b\n1;c,d\n" * 9)
    assert "--data.delimiter" in run(f"{FIT} --data.target -1", fails=True).err
    assert "1 to 4" in run(f"{FIT} --data.target -1 --data.delimiter ;").out


def test_first_lines_that_are_hard_to_place(run):
    Path("train.csv").write_text("low,small,no\nhigh,small,yes\nlow,big,no\n")
    assert "Read 3 rows" in run(f"{FIT} --data.target -1").out
    Path("train.csv").write_text("town,2019,2020\nAyr,1.5,2.5\nEly,2,3\n")
    assert "Read 2 rows" in run(f"{FIT} --data.target 2020").out


def test_a_parquet_index_is_no_input(run, frame):
    frame.sort_values("churn").to_parquet("sorted.parquet")
    assert run(f"{FIT} --data.path sorted.parquet").fingerprint == python_model(frame).fingerprint_


def test_repeated_options_add_up(run, frame):
    gaps = frame.assign(visits=frame["visits"].mask(frame.index < 4))
    odd = gaps.assign(
        visits=["--", "[null]", "-999.0", "-nan", *frame["visits"][4:]], a=1, b=2, c=3
    )
    odd.to_csv("train.csv", index=False, date_format="%Y%m%d")
    options = "--data.missing -- --data.missing [null] --data.missing=-999,-nan --data.ignore a,b"
    found = run(f"{FIT} {options} --data.ignore c --data.date_format %Y%m%d").fingerprint
    assert found == python_model(gaps).fingerprint_
    expected = run("predict m.tabdet train.csv").out
    assert run("predict m.tabdet train.csv --data.missing none").out == expected


def test_a_row_of_gaps_gets_a_prediction(run):
    Path("train.csv").write_text("a,b,churn\n" + "1,2,no\n3,4,yes\n" * 9)
    for options, rows in (("", "a,b\n1,2\n,\n\n3,4\n,\n"), ("--data.ignore b", 'a\n1\n""\n3\n\n')):
        Path("new.csv").write_text(rows)
        run(f"{FIT} {options}")
        out = run("predict m.tabdet new.csv --keep a").out
        assert [line.split(",")[0] for line in out.splitlines()] == ["a", "1", "", "3"]


def test_what_is_merged_or_unseen_is_said(run, frame):
    frame.assign(code=["1.10", "1.1"] * 100).to_csv("codes.csv", index=False)
    result = run(f"{FIT} --data.path codes.csv --model.categorical_features code")
    assert "'1.10', '1.1'" in result.err
    frame.assign(town=frame["town"].str.upper()).to_csv("valid.csv", index=False)
    assert "never saw" in run(f"{FIT} --data.valid_path valid.csv").err
    frame.assign(churn=frame["ratio"].astype(str)).to_parquet("text.parquet")
    assert "--data.task" in run(f"{FIT} --data.path text.parquet", fails=True).err


def test_a_name_that_yaml_would_read(run, frame):
    names = {"churn": "no", "day": "null", "visits": "off"}
    frame.assign(visits=frame["visits"] / 4000).rename(columns=names).to_csv("t.csv", index=False)
    options = "--data.path t.csv --data.target no --model.validation_fraction 0.3"
    run(f"{FIT} {options} --model.time_column null --model.offset_column=off")
    model = tabdet.load("m.tabdet")
    assert (model.time_column, model.offset_column) == ("null", "off")
    options += " --model.offset_column off --model.offset_column null --data.ignore null"
    run(f"{FIT} {options}")
    assert tabdet.load("m.tabdet").offset_column is None
