import pytest

from tabdet.exact import compiler


@pytest.fixture
def digest_with(tmp_path, monkeypatch):
    """The digest of `tabdet.a.kernels` in a package that has these modules."""
    monkeypatch.setattr(compiler, "_SOURCE_ROOT", tmp_path)
    (tmp_path / "tabdet/a").mkdir(parents=True)

    def digest(**sources):
        for name, source in sources.items():
            (tmp_path / f"tabdet/a/{name}.py").write_text(source)
        compiler._source_digest.cache_clear()
        return compiler._source_digest("tabdet.a.kernels")

    yield digest
    compiler._source_digest.cache_clear()


@pytest.mark.parametrize(
    "line",
    [
        "from tabdet.a.rules import LIMIT",
        "from tabdet.a import rules",
        "from tabdet.a import rules as other",
        "from tabdet.a import (\n    first,\n    rules,\n)",
        "from tabdet.a import between",
    ],
)
def test_an_edit_of_an_imported_module_renames_the_cached_kernel(line, digest_with):
    before = digest_with(kernels=line, between="from tabdet.a import rules", rules="LIMIT = 1")
    assert digest_with(other="LIMIT = 2") == before
    assert digest_with(rules="LIMIT = 2") != before
