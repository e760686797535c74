"""Self-contained HTML reports whose tables and figures are also written as CSV and SVG. Text is escaped."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from gbmviewer.core.resources import get_resource_path
from gbmviewer.io.files import report_write_errors, write_atomically, write_text
from gbmviewer.io.report_directory import list_report_files
from gbmviewer.io.tables import write_table

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""Okabe and Ito's palette, which colour-blind readers can distinguish."""
DASHES: tuple[Any, ...] = ("-", "--", "-.", (0, (1, 1)), (0, (7, 1.5)), (0, (3, 1, 1, 1, 1, 1)), ":")
"""Line styles, so that colour alone never distinguishes two lines."""

_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS, linestyle=DASHES),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "svg.fonttype": "none",
    "text.parse_math": False,  # a user's name may hold dollar signs
}
_DRAWING_LOCK = threading.Lock()  # matplotlib's settings are global


@dataclass(frozen=True, eq=False)
class Table:
    """`data` goes to the CSV. The page shows `shown` if there is one, such as '0.78 ± 0.18' in one cell."""

    data: pd.DataFrame
    shown: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Chart:
    """`draw` fills an empty figure; `data` is what it plots, for the CSV."""

    draw: Callable[[Figure], object]
    data: pd.DataFrame | None = None
    inches: tuple[float, float] = (8, 3.2)


def format_number(value: object, digits: int = 2) -> str:
    """Format a table cell: a float rounded to `digits`, a dash if missing, else its string."""
    if value is None or value != value:
        return "–"
    return f"{value:z.{digits}f}" if isinstance(value, float) else str(value)


def format_with_interval(value: float | None, interval: Sequence[float | None], digits: int = 2) -> str:
    """Format `value` with its confidence `interval`, as '0.80 (0.71–0.88)'."""
    text, low, high = (format_number(number, digits) for number in (value, *interval))
    return text if "–" in (text, low, high) else f"{text} ({low}{' to ' if '-' in low else '–'}{high})"


def write_report(
    path: Path,
    template: str,
    exhibits: Mapping[str, Table | Chart] | None = None,
    *,
    files: bool = True,
    **values: object,
) -> None:
    """Render a template that extends `reports/base.html`, which needs `synthetic` and `versions`.

    The template shows an exhibit with `{% call exhibit("NAME") %}Caption{% endcall %}`. With `files`, each is
    also written beside the page as NAME.csv and NAME.svg. No file is replaced until all are written,
    and then the remaining files of an earlier report are removed.
    """
    exhibits = exhibits or {}
    svgs = {
        name: _render_svg(name, exhibit) for name, exhibit in exhibits.items() if isinstance(exhibit, Chart)
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(get_resource_path("reports")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(figure=format_number, with_interval=format_with_interval)
    environment.globals.update(
        exhibits=exhibits, files=files, svg={name: _inline_svg(name, text) for name, text in svgs.items()}
    )
    page = environment.get_template(template).render(**values)
    outdated = list_report_files(path.parent) - {path} if files else set()
    with ExitStack() as stack:

        def open_sibling_file(name: str) -> Path:
            outdated.discard(path.with_name(name))
            return stack.enter_context(write_atomically(path.with_name(name)))

        for name, exhibit in exhibits.items() if files else ():
            if exhibit.data is not None:
                write_table(open_sibling_file(f"{name}.csv"), exhibit.data)
            if name in svgs:
                open_sibling_file(f"{name}.svg").write_text(svgs[name], "utf-8")
        write_text(path, page)
    with report_write_errors(path.parent):
        for file in outdated:
            file.unlink(missing_ok=True)


def _render_svg(name: str, chart: Chart) -> str:
    with _DRAWING_LOCK, rc_context({**_STYLE, "svg.hashsalt": name}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the reader's browser draws the text, with its own fonts
        figure = Figure(figsize=chart.inches, layout="compressed")
        chart.draw(figure)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()


def _inline_svg(name: str, svg: str) -> Markup:
    """Return `svg` without its XML prologue, and with its group IDs prefixed by `name`."""
    return Markup(re.sub(r'<g id="', f'<g id="{name}-', svg[svg.index("<svg") :]))
