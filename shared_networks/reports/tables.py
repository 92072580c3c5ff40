"""Render tables of text as Markdown and LaTeX."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

MARKDOWN_SPECIAL_CHARACTER = re.compile(r"([\\`*_\[\]<>|&$~#])")
LATEX_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After a row's closing backslashes, these three would be parsed as arguments of the line break.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        **{character: "\\" + character for character in "&%$#_{}"},
    }
)


@dataclass(frozen=True)
class TextTable:
    """A table of formatted, unescaped cells. The first column is aligned left, and the others right."""

    caption: str
    header: list[str]
    rows: list[list[str]]


def format_number(value: float | None, decimal_count: int = 2, standard_deviation: float | None = None) -> str:
    """Format a value as "1.23" or "1.23 ± 0.45". None becomes an empty string."""
    if value is None:
        return ""
    if standard_deviation is None:
        return f"{value:.{decimal_count}f}"
    return f"{value:.{decimal_count}f} ± {standard_deviation:.{decimal_count}f}"


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())


def _escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\1", _collapse_whitespace(text))


def _render_markdown_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(_escape_markdown(cell) for cell in cells) + " |"


def render_markdown(title: str, notes: Sequence[str], tables: Sequence[TextTable]) -> str:
    """Return a Markdown document with a heading, one paragraph per note, and the tables."""
    blocks = [f"# {_escape_markdown(title)}"]
    blocks += [_escape_markdown(note) for note in notes]
    for table in tables:
        lines = [_render_markdown_row(table.header), "|---|" + "---:|" * (len(table.header) - 1)]
        lines += [_render_markdown_row(row) for row in table.rows]
        blocks.append(f"**{_escape_markdown(table.caption)}**")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) + "\n"


def _escape_latex(text: str) -> str:
    return _collapse_whitespace(text).translate(LATEX_ESCAPES)


def _render_latex_row(cells: Sequence[str]) -> str:
    return " & ".join(_escape_latex(cell) for cell in cells) + r" \\"


def render_latex(title: str, notes: Sequence[str], tables: Sequence[TextTable]) -> str:
    """Return one float per table, for a document that loads booktabs. The title and notes become comments."""
    lines = [f"% {_collapse_whitespace(text)}" for text in (title, *notes)]
    for table in tables:
        alignments = "l" + "r" * (len(table.header) - 1)
        lines += [
            "",
            r"\begin{table}",
            r"\centering",
            r"\caption{" + _escape_latex(table.caption) + "}",
            r"\begin{tabular}{" + alignments + "}",
            r"\toprule",
            _render_latex_row(table.header),
            r"\midrule",
            *(_render_latex_row(row) for row in table.rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"
