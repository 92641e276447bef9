"""Sphinx's settings, for `make docs`.

The source folder is the repository's root, so the relative links that work on GitHub work on the site too.
"""

import re
from pathlib import Path

from sphinx.application import Sphinx

import otpdag

project, release, copyright = "otpdag", otpdag.__version__, "The otpdag authors"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]

root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**", "results/reference/tables/*.md"]
exclude_patterns = [".*", "site", "results/runs", "results/sweeps", "results/wandb", "**/records", "docs/templates"]
templates_path = [str(Path(__file__).with_name("templates"))]  # autosummary resolves a relative path differently

myst_enable_extensions = ["dollarmath", "html_image"]
myst_heading_anchors = 3
default_role = "literal"

autodoc_mock_imports = ["octis"]  # it installs only without its dependencies
autodoc_typehints = "none"
autodoc_preserve_defaults = True
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_rtype = False
strip_signature_backslash = True  # makes napoleon keep the underscore that ends a fitted attribute's name

html_theme = "furo"
html_title = f"otpdag {release}"
html_additional_pages = {"index": "redirect.html"}
html_copy_source = False

_LINK = re.compile(r"\[([^\]]*)\]\((?!https?:)([^)#]+)\)")


def adapt_page(app: Sphinx, name: str, source: list[str]) -> None:
    """Add what only Sphinx needs, so that the files themselves stay plain Markdown."""
    folder = Path(app.srcdir, name).parent
    # GitHub can list a folder, but the site has no page for one.
    text = _LINK.sub(lambda link: link[1] if (folder / link[2]).is_dir() else link[0], source[0])
    if name == root_doc:  # each section's list of links becomes a part of the sidebar
        for caption, section in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", text, re.MULTILINE):
            pages = "\n".join(f"{title} <{page}>" for title, page in _LINK.findall(section))
            text += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"
    elif name.startswith("results/"):  # these are reached by links, and are not in the sidebar
        text = "---\norphan: true\nnosearch: true\n---\n" + text
    source[0] = text


def setup(app: Sphinx) -> None:
    app.connect("source-read", adapt_page)
