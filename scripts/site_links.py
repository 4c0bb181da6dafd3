"""A MkDocs hook that brings into the site what the manual links to outside docs/.

The README becomes the home page. A linked source file or folder gets a page under source/. A link
to one that does not exist is left as it is, and so fails the build.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).parents[1].resolve()
_DOCS = _ROOT / "docs"
_PAGES = {_ROOT / "README.md": "index.md", _ROOT / "CONTRIBUTING.md": "contributing.md"}
# Code comes first, so that what looks like a link in it is skipped.
_LINK = re.compile(r"(?s:(`{3,}).*?\1)|`[^`\n]*`|\]\((?!\w+:)(?P<path>[^)#\s]+)")
_BUILT = {"node_modules", "target", "__pycache__"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = files.documentation_pages()
    waiting = [*_PAGES, *(_DOCS / page.src_uri for page in pages)]
    for page in pages:
        files.remove(page)
    for path in waiting:

        def in_site(link: re.Match[str], path: Path = path) -> str:
            folder = path if path.is_dir() else path.parent
            target = (folder / (link["path"] or "")).resolve()
            if not (link["path"] and target.exists() and target.is_relative_to(_ROOT)):
                return link[0]
            if not (target in waiting or (target.is_relative_to(_DOCS) and target.is_file())):
                waiting.append(target)
            return f"]({os.path.relpath(_place(target), os.path.dirname(_place(path)) or '.')}"

        text = _LINK.sub(in_site, _markdown(path))
        files.append(File.generated(config, _place(path), content=text))
    return files


def _place(path: Path) -> str:
    if path.is_relative_to(_DOCS) and path.is_file():
        return str(path.relative_to(_DOCS))
    # MkDocs leaves out names that start with a dot.
    return _PAGES.get(path, f"source/{path.relative_to(_ROOT)}.md".replace("/.", "/_"))


def _markdown(path: Path) -> str:
    if path.parent == _DOCS / "reference" and path.stem in ("app-file", "cli", "config"):
        # A key or flag stands once in a long table here, and would rank below any mention of it.
        return f"---\nsearch: {{boost: 2}}\n---\n{path.read_text()}"
    if path.suffix == ".md":
        return path.read_text()
    if path.is_dir():
        names = sorted(one.name for one in path.iterdir() if one.name not in _BUILT)
        body = "\n".join(f"- [`{name}`]({name})" for name in names if name[0] != ".")
    else:
        body = f"``````{path.suffix[1:]}\n{path.read_text(errors='replace')}\n``````"
    return f"---\nsearch: {{exclude: true}}\n---\n# `{path.relative_to(_ROOT)}`\n\n{body}\n"
