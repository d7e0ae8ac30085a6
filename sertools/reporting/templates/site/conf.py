"""Sphinx's configuration for the report, which must work from file:// URLs with no network."""

import re

from docutils import nodes
from docutils.utils.math import MathError
from docutils.utils.math.latex2mathml import tex2mathml
from pygments.lexers import TextLexer
from sphinx.application import Sphinx
from sphinx.util.logging import getLogger
from sphinx.writers.html5 import HTML5Translator

project = "sertools"
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]

nb_execution_mode = "off"
nb_code_prompt_show = nb_code_prompt_hide = "Code"
myst_enable_extensions = ["dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 4

default_role = "literal"
autodoc_default_options = {"members": True, "show-inheritance": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
autodoc_typehints = "none"  # the docstrings give the types
autosummary_ignore_module_all = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "sphinx_book_theme"
html_title = "sertools: findings"
html_theme_options = {
    "use_download_button": False,
    "use_fullscreen_button": False,
    "footer_content_items": [],
    "navbar_persistent": [],
}
html_context = {"default_mode": "auto"}
html_static_path = ["_static"]
html_css_files = ["report.css"]
html_copy_source = False
html_use_index = html_domain_indices = False
html_show_search_summary = False  # a summary needs fetch(), which browsers refuse for file:// URLs
html_math_renderer = "mathml"


def visit_math(translator: HTML5Translator, node: nodes.math | nodes.math_block) -> None:
    """Write an equation as MathML, which browsers typeset without a script."""
    is_block = isinstance(node, nodes.math_block)
    try:
        mathml = tex2mathml(re.sub(r"\\dots\b", r"\\ldots", node.astext()), as_block=is_block)  # docutils lacks \dots
    except MathError as error:
        getLogger(__name__).warning("cannot typeset %s: %s", node.astext(), error, location=node)
        mathml = f'<code class="math-error">{translator.encode(node.astext())}</code>'
    translator.body.append(f'<span class="equation">{mathml}</span>' if is_block else mathml)
    raise nodes.SkipNode


def skip_member(app: Sphinx, kind: str, name: str, *details: object) -> bool | None:
    """Skip the `set_*_request` methods that scikit-learn generates, whose docstrings refer to its own site."""
    return True if re.fullmatch(r"set_\w+_request", name) else None


def setup(app: Sphinx) -> None:
    """Register the extensions above. The MathML renderer replaces MathJax and its CDN."""
    app.connect("autodoc-skip-member", skip_member)
    app.add_lexer("csv", TextLexer)
    app.add_html_math_renderer("mathml", (visit_math, None), (visit_math, None))
