"""Build the manual with ``uv run --group docs sphinx-build -W docs site``."""

import bgam

project = "bgam"
release = bgam.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

# In a docstring `Fit` is a link, and a name that is no object, such as an argument, is code.
default_role = "py:obj"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"bgam {release}"
html_show_copyright = False
html_static_path = ["_static"]
html_css_files = ["manual.css"]
