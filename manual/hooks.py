"""What MkDocs needs in order to show pages that are written as plain files."""

import pathlib
import re
from typing import Any

from mkdocs.structure.files import File, Files

# The target of a link that climbs, such as ../../experiments/fine_tune.py.
_CLIMBING = re.compile(r"(?<=\]\()\.\./[^)#]+")


def _outside(page: File, target: str, config: Any) -> pathlib.Path | None:
    """The file that a link leads to, if that is in the repository but not under docs/."""
    path = (pathlib.Path(page.abs_src_path).parent / target).resolve()
    return (
        path if path.is_file() and not path.is_relative_to(pathlib.Path(config.docs_dir).resolve()) else None
    )


def _copy_of(path: pathlib.Path, config: Any) -> str:
    return f"repository/{path.relative_to(pathlib.Path(config.docs_dir).resolve().parent).as_posix()}.txt"


def on_files(files: Files, config: Any) -> None:
    """Adds those files to the site, as text."""
    pages = files.documentation_pages()
    paths = {
        _outside(page, target, config) for page in pages for target in _CLIMBING.findall(page.content_string)
    }
    for path in filter(None, paths):
        files.append(File.generated(config, _copy_of(path, config), abs_src_path=str(path)))


def on_page_markdown(markdown: str, page: Any, config: Any, **_: Any) -> str:
    def moved(found: re.Match[str]) -> str:
        path = _outside(page.file, found[0], config)
        return "../" * page.file.src_uri.count("/") + _copy_of(path, config) if path else found[0]

    # In a table, GitHub needs a backslash before a | even in code, where MkDocs would show it.
    markdown = re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)
    return _CLIMBING.sub(moved, markdown)
