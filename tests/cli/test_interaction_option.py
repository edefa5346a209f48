"""`--model.interaction_cst` in all its spellings."""

import pytest

import tabdet
from tabdet.cli.options import as_interactions

FIT = (
    "fit --model Boost --data.path t.csv --data.target y --output m.tabdet --model.n_estimators 3 "
    "--model.validation_fraction null"
)


@pytest.mark.slow
def test_sets_are_read_by_the_names_in_the_file(run, tmp_path):
    lines = (f"{i % 2},{i % 3},{i % 5},{i % 7},{i * i % 11}.5" for i in range(99))
    (tmp_path / "t.csv").write_text("\n".join(["no,0,size,age,y", *lines]))
    for words in ("'[[no, 0], [size]]'", "no,0 --model.interaction_cst size"):
        first = run(f"{FIT} --model.interaction_cst {words}")
        assert tabdet.load("m.tabdet").interaction_cst == [["no", "0"], ["size"]]
    (tmp_path / "c.yaml").write_text(
        run(f"{FIT} --model.interaction_cst {words} --print_config").out
    )
    assert run("fit -c c.yaml").fingerprint == first.fingerprint != run(FIT).fingerprint
    run(f"{FIT} --model.interaction_cst '[[age, 0], [size]]'")
    (tmp_path / "c.yaml").write_text(run("inspect m.tabdet --print_config").out)
    run("fit -c c.yaml --output again.tabdet")
    assert tabdet.load("again.tabdet").interaction_cst == [["age", "0"], ["size"]]
    assert "holds 'sise'" in run(f"{FIT} --model.interaction_cst no,sise", fails=True).err


@pytest.mark.parametrize("word", ["pairwise", "no_interactions", None])
def test_words_stand_for_themselves(word):
    assert as_interactions(word, str) == as_interactions([word or "null"], str) == word
