"""Tables as plain text, HTML, LaTeX and CSV. In each, a name that a user chose stays text."""

import base64
import csv
import html
import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from tokwm_jax.analysis import tables
from tokwm_jax.analysis.latex import escaped
from tokwm_jax.analysis.study_tables import Table

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.15rem; margin-top: 2rem } p { max-width: 52rem; color: #555 } .wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } img { width: min(100%, 60rem) }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid #ddd } td { white-space: nowrap }
th:first-child, td:first-child { text-align: left } ul { background: #fff4d6; padding: .6rem 2rem }
li { overflow-wrap: anywhere }
"""


def as_text(shown: Sequence[Table]) -> str:
    def plain(table: Table) -> str:
        rows = [[cell.replace("±", "+/-") for cell in row] for row in table.rows]  # for any terminal
        note = textwrap.fill(table.note.replace("±", "+/-"), 110)
        return tables.table(table.title, table.header, rows) + (f"{note}\n" if note else "")

    return "\n".join(map(plain, shown))


def as_html(
    shown: Sequence[Table], warnings: Sequence[str], pictures: Mapping[str, bytes], detail: str
) -> str:
    """One page that needs no other file. It opens with the first picture, a PNG, and the first table."""

    def tagged(tag: str, *texts: str) -> str:
        return "".join(f"<{tag}>{html.escape(tables.printable(text))}</{tag}>" for text in texts)

    def table_part(table: Table) -> str:
        rows = [tagged("th", *table.header), *(tagged("td", *row) for row in table.rows)]
        body = "\n".join(f"<tr>{row}</tr>" for row in rows)
        note = tagged("p", table.note) if table.note else ""
        return f'{tagged("h2", table.title)}\n<div class="wide"><table>\n{body}\n</table></div>\n{note}'

    def picture_part(title: str) -> str:
        source = f"data:image/png;base64,{base64.b64encode(pictures[title]).decode()}"
        return f'{tagged("h2", title)}\n<img alt="{html.escape(title)}" src="{source}">'

    figures = list(map(picture_part, pictures))
    ranking, *others = map(table_part, shown)
    parts = [tagged("h1", "Continual learning report")]
    if warnings:
        count = "is a warning" if len(warnings) == 1 else f"are {len(warnings)} warnings"
        parts.append(f'<p><a href="#warnings">There {count} about these runs.</a></p>')
    parts += [*figures[:1], ranking]
    if warnings:
        parts.append(f'<h2 id="warnings">Warnings</h2><ul>{tagged("li", *warnings)}</ul>')
    parts += others + figures[1:]
    if detail:
        parts += [tagged("h2", "In detail"), f'<pre class="wide">{html.escape(detail)}</pre>']
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f'<title>Continual learning report</title><link rel="icon" href="data:,"><style>{_STYLE}</style>'
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n'
        + "\n".join(parts)
        + "\n</body></html>\n"
    )


def _tabular(table: Table) -> list[str]:
    """A column with errors is set as two, so that its means line up whether or not each has one."""
    split = [any("±" in row[index] for row in table.rows) for index in range(1, len(table.header))]

    def figure(text: str, two: bool) -> str:
        mean, sign, error = text.partition(" ± ")
        shown = "--" if text == "-" else escaped(mean).replace("-", "$-$")
        return f"{shown} & {escaped(sign + error).replace(' ', '~')}" if two else shown

    def heading(text: str, two: bool) -> str:
        return rf"\multicolumn{{2}}{{c}}{{{escaped(text)}}}" if two else escaped(text)

    header = [escaped(table.header[0]), *map(heading, table.header[1:], split)]
    rows = [[escaped(row[0]), *map(figure, row[1:], split)] for row in table.rows]
    first, *rest = (" & ".join(row) + r" \\" for row in (header, *rows))
    columns = "".join("r@{}l" if two else "r" for two in split)
    return [rf"\begin{{tabular}}{{l{columns}}}", r"\toprule", first, r"\midrule", *rest, r"\bottomrule"]


def as_latex(shown: Sequence[Table]) -> str:
    """For \\input, in a document that uses booktabs and graphicx."""
    lines = ["% Needs \\usepackage{booktabs,graphicx}"]
    for table in shown:
        title = table.title.removeprefix("Table 4: ")
        caption = escaped(f"{title[0].upper()}{title[1:]}. {table.note}".strip())
        # The starred table spans a page of two columns, in one of which it would shrink past reading.
        lines += [r"\begin{table*}", r"\centering", rf"\caption{{{caption}}}", rf"\label{{tab:{table.key}}}"]
        lines += [r"\smallskip\small", r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
        lines += [*_tabular(table), r"\end{tabular}}", r"\end{table*}", ""]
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
