"""Users' text, made safe for each format. HTML's own escaping is the template's."""

import json
import re
from typing import Any

from aewc.core.text import escape_unprintable

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    # Braces keep these from joining the line break before them, or forming a ligature.
    **{char: f"{{{char}}}" for char in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": r"\textendash{}",
    "−": "$-$",
    "±": r"$\pm$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "λ": r"$\lambda$",
    "σ": r"$\sigma$",
    "τ": r"$\tau$",
}


def value_text(value: Any) -> str:
    """A setting's value."""
    if isinstance(value, float):
        return f"{value:.8g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def for_csv(text: str) -> str:
    """A spreadsheet takes a cell that starts like this for a formula."""
    return "'" * text.lstrip().startswith(tuple("=+-@")) + escape_unprintable(text)


def for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$~&#]|:(?=//)", r"\\\g<0>", escape_unprintable(text))


def for_latex(text: str) -> str:
    """Pure ASCII, since pdfLaTeX stops at a letter that its fonts lack."""
    known = escape_unprintable(text, lambda char: char in _LATEX or " " <= char <= "~")
    return re.sub("-(?=-)", "-{}", known.translate(str.maketrans(_LATEX)))
