"""Tables as plain text, HTML, LaTeX and CSV. In each, a name that a user chose stays text."""

import base64
import csv
import html
import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from tokwm_jax.analysis import tables
from tokwm_jax.analysis.study_tables import Table

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.15rem; margin-top: 2rem } p { max-width: 52rem; color: #555 } .wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } img { max-width: 100% }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #ddd } td { white-space: nowrap }
th:first-child, td:first-child { text-align: left } ul { background: #fff4d6; padding: .6rem 2rem }
li { overflow-wrap: anywhere }
"""
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ it would open an argument
    "*": "{*}",
    "±": r"$\pm$",
}


def as_text(shown: Sequence[Table]) -> str:
    def plain(table: Table) -> str:
        rows = [[cell.replace("±", "+/-") for cell in row] for row in table.rows]  # for any terminal
        note = textwrap.fill(table.note.replace("±", "+/-"), 110)
        return tables.table(table.title, table.header, rows) + note + "\n" * bool(note)

    return "\n".join(map(plain, shown))


def as_html(
    shown: Sequence[Table], warnings: Sequence[str], pictures: Mapping[str, bytes], detail: str
) -> str:
    """One page that needs no other file. `pictures` are PNGs by title."""

    def tagged(tag: str, *texts: str) -> str:
        return "".join(f"<{tag}>{html.escape(tables.printable(text))}</{tag}>" for text in texts)

    parts = [tagged("h1", "Continual learning report")]
    parts += [f"<ul>{tagged('li', *warnings)}</ul>"] * bool(warnings)
    for table in shown:
        rows = [tagged("th", *table.header), *(tagged("td", *row) for row in table.rows)]
        body = "\n".join(f"<tr>{row}</tr>" for row in rows)
        parts += [tagged("h2", table.title), f'<div class="wide"><table>\n{body}\n</table></div>']
        parts += [tagged("p", table.note)] * bool(table.note)
    for title, picture in pictures.items():
        source = f"data:image/png;base64,{base64.b64encode(picture).decode()}"
        parts += [tagged("h2", title), f'<img alt="{html.escape(title)}" src="{source}">']
    if detail:
        parts += [tagged("h2", "In detail"), f'<pre class="wide">{html.escape(detail)}</pre>']
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f'<title>Continual learning report</title><link rel="icon" href="data:,"><style>{_STYLE}</style>'
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n'
        + "\n".join(parts)
        + "\n</body></html>\n"
    )


def as_latex(shown: Sequence[Table]) -> str:
    """For \\input, in a document that uses booktabs and graphicx."""

    def plain(text: str) -> str:
        return "".join(_LATEX.get(char, char) for char in tables.printable(text))

    lines = ["% Needs \\usepackage{booktabs,graphicx}"]
    for table in shown:
        header, *rows = (" & ".join(map(plain, row)) + r" \\" for row in (table.header, *table.rows))
        caption = plain(f"{table.title.removeprefix('Table 4: ').capitalize()}. {table.note}".strip())
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        lines.append(r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%")
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}", r"\toprule", header, r"\midrule"]
        lines += [*rows, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""]
    return "\n".join(lines)


def as_csv(rows: Sequence[Sequence[Any]]) -> str:
    def inert(cell: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        if not isinstance(cell, str):
            return cell
        text = tables.printable(cell)
        return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text

    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return output.getvalue()
