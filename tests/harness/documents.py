# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""The sections and the examples of the manual's pages."""

import re

from .build import CHECKOUT

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)


def prose(page: str) -> str:
    return BLOCK.sub("", (CHECKOUT / page).read_text())


def headings(page: str) -> list[str]:
    return re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)


def examples(page: str, heading: str | None = None, language: str = "sh") -> list[str]:
    """The blocks of code on a page, or those between one of its headings and the next."""
    found, current = [], None
    text = (CHECKOUT / page).read_text()
    for kind, code, title in re.findall(rf"{BLOCK.pattern}|^#+ ([^\n]*)", text, BLOCK.flags):
        current = title or current
        if kind == language and heading in (None, current):
            found.append(code)
    return found
