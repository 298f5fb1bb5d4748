"""Sphinx's settings for `make docs`. The source folder is the repository, so links work in both."""

import re

from markdown_it import MarkdownIt

from hitl_gym.envs.registry import IDS

project = html_title = "hitl-gym"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**"]
exclude_patterns = [".*", "site"]
myst_heading_anchors = 4

html_theme = "furo"
html_show_copyright = html_copy_source = False
autodoc_member_order = "bysource"
autodoc_mock_imports = ["stable_baselines3", "torch"]
autodoc_inherit_docstrings = False
autodoc_typehints = "none"  # ArrayLike alone would be spelled out over several lines
python_maximum_signature_line_length = 88
toc_object_entries_show_parents = "hide"

_METHODS = [
    "hitl_gym.safety.polytope",
    "hitl_gym.safety.stopping",
    "hitl_gym.safety.grid",
    "hitl_gym.safety.backup",
    "hitl_gym.safety.chance",
    "hitl_gym.safety.learned",
    "hitl_gym.reach.predictor",
    "hitl_gym.reach.monte_carlo",
    "hitl_gym.logs",
    "hitl_gym.logs.formats",
    "hitl_gym.logs.diagnostics",
    "hitl_gym.logs.identification",
    "hitl_gym.geometry.ros_map",
    "hitl_gym.plants.exits",
    "hitl_gym.game.grid",
    "hitl_gym.game.neural",
    "hitl_gym.evaluation.sweep",
    "hitl_agents.sb3",
]
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


def _complete_page(app, name, source):
    """Add the README's pages to the navigation, and a section for each environment and method."""
    if name == root_doc:
        pages = re.findall(r"\| \[[^]]+\]\(([^)#]+)\.md\) \|", source[0])
        source[0] += _menu("Guides", [page for page in pages if "guides/" in page])
        source[0] += _menu("From the docstrings", ["docs/site/*"])
        source[0] += _menu("Topics", [page for page in pages if "guides/" not in page])
    if name == "docs/site/environments":
        for title, (module, _) in IDS.items():
            source[0] += _section(title, f"hitl_gym.envs.scenarios.{module}", ":members: scenario")
    if name == "docs/site/methods":
        source[0] += "".join(_section(module, module) for module in _METHODS)


def _menu(title, pages):
    return "\n".join(["\n```{toctree}", ":hidden:", ":glob:", f":caption: {title}", *pages, "```"])


def _section(title, module, options=""):
    return f"\n{title}\n{'-' * len(title)}\n\n.. automodule:: {module}\n   {options}\n"


def _render_docstring(app, what, name, member, options, lines):
    """Docstrings are Markdown, which autodoc would read as reStructuredText."""
    if html := _MARKDOWN.render("\n".join(lines)):
        lines[:] = [".. raw:: html", "", *(f"   {line}" for line in html.splitlines()), ""]


def setup(app):
    app.connect("source-read", _complete_page)
    app.connect("autodoc-process-docstring", _render_docstring)
