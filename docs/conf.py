"""Sphinx settings. Generated text is added as pages are read, so none of it is ever a file."""

import re
import sys
from pathlib import Path

from sphinx.application import Sphinx

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "tools"), str(ROOT)]

import reference_pages  # noqa: E402

project = html_title = "torchdali"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
default_role = "literal"
napoleon_use_param = False  # It would repeat a description for each of the names that share it.
napoleon_use_ivar = True
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
smartquotes = toc_object_entries = html_show_copyright = False
html_theme_options = {"page_width": "1200px"}

# Pages that only include a file from the root of the repository.
INCLUDED = ["changelog", "contributing"]


def front_page() -> str:
    readme = (ROOT / "README.md").read_text()
    pages = re.findall(r"\(docs/([\w-]+)\.md\)", readme.partition("## Documentation")[2])
    listed = {*pages, *INCLUDED, "index"}
    pages += sorted(path.stem for path in ROOT.glob("docs/*.md") if path.stem not in listed)
    contents = "\n".join(["```{toctree}", ":hidden:", *pages, *INCLUDED, "```"])
    readme = readme.replace("(docs/", "(").replace("(LICENSE)", "(../LICENSE)")
    for page in INCLUDED:
        readme = readme.replace(f"({page.upper()}.md)", f"({page}.md)")
    return f"{readme}\n{contents}\n"


def fill_in(app: Sphinx, page: str, source: list[str]) -> None:
    if page == "index":
        source[0] = front_page()
    elif page in reference_pages.PAGES:
        introduction = source[0].partition("`make docs`")[0]
        source[0] = introduction + reference_pages.PAGES[page]()


def setup(app: Sphinx) -> None:
    app.connect("source-read", fill_in)
