"""Sphinx's settings for the manual. `make docs` builds it.

The source folder is the repository's root, so that one relative link to a notebook, an example or
the changelog works both on the site and in a clone.
"""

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

html_theme = "furo"
html_title = f"tabdet {release}"
html_extra_path = ["site-root"]
html_show_copyright = False
html_show_sourcelink = html_copy_source = False
