"""The API reference is complete, and the examples in its docstrings run."""

import doctest
import importlib
import inspect
import re
from dataclasses import fields

import pytest

import tabdet
from tabdet.estimators.base import TableEstimator
from tabdet.estimators.cross_validation import CrossValidation
from tabdet.training.adapter import LearnerModule
from tests.processes import ROOT

MODULES = "compat", "dask", "exact", "nn", "plots", "scorers"
PUBLIC = {f"tabdet.{name}": getattr(tabdet, name) for name in tabdet.__all__ if name not in MODULES}
for module in (importlib.import_module(f"tabdet.{name}") for name in MODULES):
    PUBLIC |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
ESTIMATORS = [
    name
    for name, each in PUBLIC.items()
    if isinstance(each, type) and issubclass(each, TableEstimator)
]
# Their other methods are hooks that torch, Lightning or a compatible `fit` calls.
WITH_HOOKS = tabdet.TableDataModule, tabdet.compat.Callback, LearnerModule


def entries(thing, *titles):
    """From these sections of a docstring, each name with its type and its description."""
    found, title = {}, None
    lines = inspect.cleandoc(thing.__doc__ or "").splitlines()
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        if following and set(following) == {"-"}:
            title = line
        elif title in titles and line[:1].strip() and following.startswith("    "):
            names, _, kind = line.partition(" : ")
            found |= {name.strip("* "): (kind, following.strip()) for name in names.split(",")}
    return found


def methods_of(thing):
    if not isinstance(thing, type) or issubclass(thing, WITH_HOOKS):
        return []
    own = [base for base in thing.__mro__ if re.match(r"tabdet\.(?!.*settings$)", base.__module__)]
    names = {name for base in own for name in vars(base) if not name.startswith("_")}
    found = [getattr(thing, name) for name in sorted(names - {"forward", "extra_repr"})]
    return [each for each in found if callable(each) and each.__module__.startswith("tabdet.")]


def test_every_public_name_is_in_the_reference():
    pages = {page.stem: page.read_text("utf-8") for page in ROOT.glob("docs/api/*.md")}
    described, listed = set(), set()
    for text in pages.values():
        prefix = "".join(f"{each}." for each in re.findall(r"automodule:: (\S+)", text))
        described |= {prefix + name for name in re.findall(r"auto(?:class|function):: (\S+)", text)}
    tables = re.findall(r"currentmodule:: (\S+).*?:nosignatures:(.*?)```", pages["index"], re.S)
    for prefix, names in tables:
        listed |= {f"{prefix}.{name}" for name in names.split()}
    assert listed == set(PUBLIC) == described - {"CrossValidation()"}


@pytest.mark.parametrize("name", [*PUBLIC, "CrossValidation"])
def test_every_parameter_is_documented(name):
    thing = PUBLIC.get(name, CrossValidation)
    for each in (thing, *methods_of(thing)):
        given = {own for own in inspect.signature(each).parameters if not own.startswith("_")}
        titles = ["Attributes"] if each is CrossValidation else ["Parameters", "Other Parameters"]
        assert each.__doc__ and set(entries(each, *titles)) == given - {"self"}, each


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_setting_and_fitted_attribute_has_a_type(name):
    estimator = PUBLIC[name]
    settings = entries(estimator, "Parameters", "Other Parameters")
    for each in fields(estimator):
        kind, _, default = settings[each.name][0].partition(", default=")
        assert kind and default == repr(each.default), each.name
    attributes = entries(estimator, "Attributes")
    assert set(attributes) == {own for own in dir(estimator) if re.fullmatch(r"[a-z]\w*_", own)}
    assert all(kind and description for kind, description in attributes.values())
    assert list(settings)[-1] == "logger" and ">>>" in estimator.__doc__


@pytest.mark.parametrize("name", [name for name, each in PUBLIC.items() if ">>>" in each.__doc__])
@pytest.mark.slow
def test_the_examples_give_what_they_show(name, tmp_path, monkeypatch, one_thread):
    from matplotlib import pyplot

    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, 0)
    assert not doctest.DocTestRunner(verbose=False).run(test).failed
    pyplot.close("all")


def test_no_class_shows_a_new_name_that_the_reference_lacks():
    def is_own(base):
        return base.__module__.startswith("tabdet.")

    found = set()
    for thing in [each for each in PUBLIC.values() if isinstance(each, type)]:
        known = {name for base in thing.__mro__ if not is_own(base) for name in dir(base)}
        known |= {each.__name__ for each in methods_of(thing)}
        known |= set(getattr(thing, "__dataclass_fields__", ()))
        for name in set(dir(thing)) - known:
            member = inspect.getattr_static(thing, name)
            is_described = isinstance(member, property) and member.__doc__
            if not (name.startswith("_") or name.endswith("_request") or is_described):
                found.add(name)
    hooks = {name for name in dir(tabdet.compat.Callback) if name.startswith(("on_", "set_"))}
    in_first_release = {"design", "epochs_for", "headline", "runs_on_kernels", "share"}
    in_first_release |= {"link", "shards_rows", "title"}
    # `derived` starts the keys of saved models' tensors, and `rmseloss_metric` is PGBM's own name.
    assert found - hooks - in_first_release <= {"to_estimator", "derived", "rmseloss_metric"}
