"""Sphinx's settings. Build the site with `sphinx-build -W docs build/site`."""

from docutils import nodes
from docutils.utils import get_source_line
from latex2mathml.converter import convert

project = "streamspec"
html_title = "streamspec"
html_theme = "furo"
html_math_renderer = "mathml"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]

# Markdown that GitHub renders too.
myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3

templates_path = ["templates"]
default_role = "code"
autodoc_typehints = "none"  # the docstrings give the types
autodoc_member_order = "groupwise"
# The public classes have these members for the package's own use.
INTERNAL_MEMBERS = """
    add columns count_rejection drop_features encoder extend first_problem
    forecast keep_items log_rejections observe ordered prefix_positions
    to_mixture to_predictor with_labels with_users
"""
autodoc_default_options = {
    "members": True,
    "inherited-members": "Base, BaseException, tuple",  # all but these classes' members
    "exclude-members": ", ".join(INTERNAL_MEMBERS.split()),
}
numpydoc_show_class_members = False


def write_mathml(translator, node):
    """Convert a formula while building, so that the site needs no script from the network."""
    if isinstance(node, nodes.math_block):
        mathml = convert(node.astext(), display="block")
        translator.body.append(mathml.replace("<math ", '<math style="padding: 0.5em" ', 1))
    else:
        translator.body.append(convert(node.astext()))
    raise nodes.SkipNode


def unlink_scikit_learn(app, env, node, text):
    """Keep just the text of an inherited docstring's reference to scikit-learn's own manual."""
    source, _ = get_source_line(node)
    return text if "docstring of sklearn." in (source or "") else None


def setup(app):
    app.connect("missing-reference", unlink_scikit_learn)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
