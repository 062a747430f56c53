"""Docstrings name the manual's pages from the repository's root. This makes links of them for the site."""

import re
from typing import Any

import griffe

_PAGE = re.compile(r"(?P<link>\]\()?docs/(?P<path>[\w/-]+\.md(#[\w-]+)?)")


def _link(found: re.Match[str]) -> str:
    if found["link"]:
        return f"](../{found['path']}"
    words = re.split("[/#]", found["path"].removesuffix(".md"))[-1].replace("-", " ").capitalize()
    return f"[{words}](../{found['path']})"


class PageLinks(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _PAGE.sub(_link, obj.docstring.value)
