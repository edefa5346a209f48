"""Sphinx's settings for the manual. `make docs` builds it.

The source folder is the repository's root, so that one relative link to a notebook, an example or
the changelog works both on the site and in a clone.
"""

import re
from typing import Any

from tabdet.version import __version__

project = "tabdet"
release = __version__
root_doc = "docs/index"
include_patterns = ["docs/**.md", "notebooks/*.ipynb", "CHANGELOG.md", "CONTRIBUTING.md"]
exclude_patterns = [".*", "build", "tabdet", "tests"]

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
extensions += ["sphinx_copybutton"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # The notebooks keep their outputs, and the tests run them.
default_role = "code"  # Docstrings mark code as Markdown does.
copybutton_exclude = ".linenos, .gp, .go"  # An example is copied without prompts and output.
smartquotes = False  # A quoted value, such as "auto", must survive copying.

autodoc_typehints = "none"  # The docstrings give types, with ranges and shapes.
autodoc_inherit_docstrings = False
autosummary_generate = False  # The pages under api/ are written by hand.
napoleon_google_docstring = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"tabdet {release}"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_extra_path = ["site-root"]
html_show_copyright = False
html_show_sourcelink = html_copy_source = False


def _is_noise(app: Any, what: str, name: str, member: Any, skip: bool, options: Any) -> bool:
    """Leave out what a class inherits from other libraries, and the helpers of its settings."""
    is_property = isinstance(member, property)
    module = str(getattr(member.fget if is_property else member, "__module__", ""))
    is_listed = is_property and module.startswith("tabdet.estimators.")  # under "Attributes"
    return skip or is_listed or not module.startswith("tabdet.") or module.endswith("settings")


def _keep_definition_lists(app: Any, *arguments: Any) -> None:
    """napoleon would run each entry together as a bullet, which is hard to scan in a long list."""
    lines = arguments[-1]
    titles = "Parameters|Other Parameters|Returns|Yields|Raises"
    text = re.sub(rf"(?m)^({titles})\n-+$", r".. rubric:: \1\n", "\n".join(lines))
    text = re.sub(r"(?m)^\*.*", lambda found: found[0].replace("*", r"\*"), text)  # **kwargs
    lines[:] = text.split("\n")


def _put_types_beside_attributes(app: Any, *arguments: Any) -> None:
    lines = arguments[-1]
    text = "\n".join(lines).replace(".. attribute::", ".. rubric:: Attributes\n\n.. attribute::", 1)
    text = re.sub(r"(\.\. attribute:: .*\n)((?:.*\n)*?)(   :type: .*\n)", r"\1\3\2", text)
    lines[:] = text.split("\n")


def setup(app: Any) -> None:
    # napoleon runs between these two.
    app.connect("autodoc-process-docstring", _keep_definition_lists, priority=400)
    app.connect("autodoc-process-docstring", _put_types_beside_attributes, priority=600)
    app.connect("autodoc-skip-member", _is_noise)
