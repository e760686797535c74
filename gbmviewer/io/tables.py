"""Reading and writing tables: CSV with any common separator, and xlsx."""

from __future__ import annotations

import csv
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gbmviewer.core.errors import InputError
from gbmviewer.io.files import write_atomically
from gbmviewer.io.table_numbers import find_decimals, normalise_numbers

MAX_ROWS = 20_000_000
MAX_BYTES = 4_000_000_000
MAX_SHEET_BYTES = 1_000_000_000
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 50
_MAX_BYTES_PER_ROW = 2000
_MAX_EMPTY_ROWS = 2**20  # a whole sheet
_SAMPLE_ROWS = 1000
_BLOCK_BYTES = 1 << 20
_MISSING_VALUES = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_NUMBER_LIKE = r"[-+]?[\d.,]*\d(?:[\s'’]\d{3})*(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_FILLED_LINE = re.compile(rb'[^\s,;|"][^\n]*\n')
_ASCII_NUMBER_CHARACTERS = str.maketrans("−－＋．，０１２３４５６７８９", "--+.,0123456789")
_DIGIT = re.compile(r"\d")
_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Table:
    """Trimmed text cells, with columns named by `normalise_heading` and rows indexed by line number."""

    cells: pd.DataFrame
    headings: dict[str, str]
    """Each column's heading as it was typed."""
    separator: str

    def get_text(self, column: str) -> pd.Series:
        """Return `column`. Raise InputError if a cell is empty."""
        cells = self.cells[column]
        self._raise_for_first(column, cells == "", "is empty. Fill it in.")
        return cells

    def get_names(self, column: str) -> pd.Series:
        """Return `get_text(column)` in Unicode NFC, since macOS and Windows encode accents differently."""
        cells = self.get_text(column)
        return cells.map({cell: unicodedata.normalize("NFC", cell) for cell in cells.unique()})

    def is_free_text(self, column: str) -> bool:
        """Return whether `column` contains words and no digit."""
        cells = self.cells[column]
        return not any(map(_DIGIT.search, cells)) and not cells.str.lower().isin(_MISSING_VALUES).all()

    def parse_numbers(self, column: str, *, required: bool = True) -> np.ndarray:
        """Parse `column`, with decimal points or commas. Empty cells are NaN unless `required`."""
        cells = self.cells[column]
        values = None
        # Most columns are plain, which is much faster to establish than their separators.
        with suppress(ValueError):
            if find_decimals(cells[:_SAMPLE_ROWS], ".")[0].any() or "." not in "".join(cells.tolist()):
                values = cells.to_numpy(dtype=object).astype(float)
        with suppress(ValueError):
            if values is None and find_decimals(cells[:_SAMPLE_ROWS], ",")[0].any():
                # A cell with a point must fail here, since that may group thousands.
                values = np.array(
                    [float(cell.replace(".", "?").replace(",", ".")) for cell in cells.tolist()]
                )
        if values is None:
            values = self._parse_localised_numbers(column)
        self._raise_for_first(column, np.isinf(values), "is not a finite number. Correct it.")
        if required:
            self._raise_for_first(column, np.isnan(values), "has no number. Fill it in or remove the row.")
        return values

    def normalise_decimal_separator(self, column: str) -> pd.Series:
        """Return a numeric `column` with decimal points and no grouping, and any other unchanged.

        Raise InputError if it is numeric but its separators are ambiguous.
        """
        cells = self.cells[column]
        is_missing = cells.str.lower().isin(_MISSING_VALUES)
        if not (is_missing | cells.str.translate(_ASCII_NUMBER_CHARACTERS).str.fullmatch(_NUMBER_LIKE)).all():
            return cells
        normalised = self._normalise_numbers(column).mask(is_missing, cells)
        return (
            normalised if (is_missing | pd.to_numeric(normalised, errors="coerce").notna()).all() else cells
        )

    def parse_integers(self, column: str) -> list[int | None]:
        """Parse the optional integer `column`. An empty or absent cell is None."""
        if column not in self.cells:
            return [None] * len(self.cells)
        has_grouping = self.cells[column].str.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}")
        self._raise_for_first(column, has_grouping, "may have a thousands separator. Write the digits alone.")
        values = self.parse_numbers(column, required=False)
        self._raise_for_first(column, np.nan_to_num(values) % 1 != 0, "is not a whole number. Correct it.")
        return [None if np.isnan(value) else int(value) for value in values]

    def _normalise_numbers(self, column: str) -> pd.Series:
        cells = self.cells[column].str.translate(_ASCII_NUMBER_CHARACTERS)
        return normalise_numbers(cells, self.cells, self.separator, partial(self._raise_for_first, column))

    def _parse_localised_numbers(self, column: str) -> np.ndarray:
        cells = self._normalise_numbers(column)
        cells = cells.mask(cells.str.lower().isin(_MISSING_VALUES), "nan")
        self._raise_for_first(
            column,
            pd.to_numeric(cells, errors="coerce").isna() & (cells != "nan"),
            "is not a plain number. Correct it.",
        )
        return cells.to_numpy(dtype=object).astype(float)

    def _raise_for_first(self, column: str, is_invalid: pd.Series | np.ndarray, cause: str) -> None:
        if is_invalid.any():
            row = int(np.argmax(is_invalid))
            value = self.cells[column].iloc[row]
            cell = f"{value[:40]!r} under {self.headings[column]}" if value else self.headings[column]
            raise InputError(f"line {self.cells.index[row]}: {cell} {cause}")


def normalise_heading(heading: str) -> str:
    return re.sub(r"\s+", "_", unicodedata.normalize("NFKC", heading).strip().lower())


def is_table_file(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def read_table(path: Path, required: Sequence[str | Sequence[str]], max_rows: int = MAX_ROWS) -> Table:
    """Read the table whose heading row has the `required` columns. The caller adds `path` to errors.

    An element of `required` may list alternative headings, of which the first names the column.
    """
    _check_byte_count(path.stat().st_size, MAX_BYTES, max_rows)
    required_headings = [(names,) if isinstance(names, str) else tuple(names) for names in required]
    try:
        cells, separator = (_read_sheet if path.suffix.lower() == ".xlsx" else _read_text)(
            path, required_headings, max_rows
        )
    except UnicodeError as error:
        raise InputError("the file is not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.") from error
    except (pd.errors.ParserError, csv.Error) as error:
        cause = str(error).split("error:")[-1].strip()
        raise InputError(
            f"the rows differ in column count ({cause}). Quote cells that contain the separator."
        ) from error
    _check_row_count(len(cells) - 1 - _MAX_EMPTY_ROWS, max_rows)
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    is_filled = cells != ""
    cells = cells.loc[is_filled.any(axis=1), is_filled.any(axis=0)]
    _check_row_count(len(cells) - 1, max_rows)
    headings = cells.iloc[0].tolist()
    keys = [normalise_heading(heading) for heading in headings]
    for names in required_headings:
        keys[keys.index(next(name for name in names if name in keys))] = names[0]
    if duplicates := [key for key in keys if key and keys.count(key) > 1]:
        raise InputError(f"two columns are headed {duplicates[0]}. Rename or remove one.")
    if "" in keys[1:]:
        raise InputError(f"column {keys.index('', 1) + 1} has values but no heading. Name or remove it.")
    # A first column without a heading contains the row numbers that R and pandas write.
    cells = cells.iloc[1:].set_axis(keys, axis=1).drop(columns="", errors="ignore")
    if cells.empty:
        raise InputError("the table has headings but no rows.")
    return Table(cells, {key: heading for key, heading in zip(keys, headings, strict=True) if key}, separator)


def _check_byte_count(size_bytes: int, max_bytes: int, max_rows: int) -> None:
    if size_bytes > (limit := min(max_bytes, max_rows * _MAX_BYTES_PER_ROW)):
        raise InputError(
            f"the file has {size_bytes:,} bytes; the limit for this table is {limit:,}. Split it."
        )


def _check_row_count(row_count: int, max_rows: int) -> None:
    if row_count > max_rows:
        raise InputError(f"the table has more than {max_rows:,} rows. Split it.")


def _is_heading(cells: Sequence[object], required_headings: Sequence[Sequence[str]]) -> bool:
    keys = {normalise_heading(str(cell)) for cell in cells}
    return all(keys.intersection(names) for names in required_headings)


def _create_heading_error(required_headings: Sequence[Sequence[str]]) -> InputError:
    expected = ", ".join(" or ".join(names) for names in required_headings)
    return InputError(f"no row has the headings {expected}. Put them above the first row of values.")


def _count_in_blocks(path: Path, count: Callable[[bytes], int]) -> int:
    with path.open("rb") as stream:
        return sum(map(count, iter(lambda: stream.read(_BLOCK_BYTES), b"")))


def _read_text(
    path: Path, required_headings: Sequence[Sequence[str]], max_rows: int
) -> tuple[pd.DataFrame, str]:
    line_count = _count_in_blocks(path, lambda block: block.count(b"\n")) - _MAX_TITLE_ROWS
    _check_row_count(line_count - _MAX_EMPTY_ROWS, max_rows)
    if line_count > max_rows:
        filled_count = _count_in_blocks(
            path, lambda block: len(_FILLED_LINE.findall(block[: block.rfind(b"\n") + 1]))
        )
        _check_row_count(filled_count - _MAX_TITLE_ROWS, max_rows)
    with path.open(encoding="utf-8-sig") as stream:
        for line, text in enumerate(
            islice(iter(lambda: stream.readline(_BLOCK_BYTES), ""), _MAX_TITLE_ROWS), start=1
        ):
            rows_by_delimiter = {
                delimiter: next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
                for delimiter in _SEPARATORS
            }
            if separator := next(
                (
                    delimiter
                    for delimiter, row in rows_by_delimiter.items()
                    if _is_heading(row, required_headings)
                ),
                None,
            ):
                stream.seek(0)
                for _ in range(line - 1):
                    stream.readline(_BLOCK_BYTES)
                cells = pd.read_csv(
                    stream,
                    sep=separator,
                    header=None,
                    dtype=str,
                    na_filter=False,
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    nrows=max_rows + _MAX_EMPTY_ROWS + 2,
                )
                return cells.set_axis(cells.index + line), separator
    raise _create_heading_error(required_headings)


def _read_sheet(
    path: Path, required_headings: Sequence[Sequence[str]], max_rows: int
) -> tuple[pd.DataFrame, str]:
    import openpyxl

    tables = {}
    try:
        with zipfile.ZipFile(path) as archive:
            _check_byte_count(sum(entry.file_size for entry in archive.infolist()), MAX_SHEET_BYTES, max_rows)
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
        try:
            for sheet in workbook.worksheets:
                if (cells := _read_worksheet(sheet, required_headings, max_rows)) is not None:
                    tables[sheet.title] = cells
        finally:
            workbook.close()
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, SyntaxError) as error:
        raise InputError("the file is damaged or not an xlsx workbook. Save it again.") from error
    if len(tables) > 1:
        raise InputError(f"the sheets {' and '.join(tables)} all contain such a table. Keep one of them.")
    if not tables:
        raise _create_heading_error(required_headings)
    return tables.popitem()[1], ""


def _read_worksheet(
    sheet: Any, required_headings: Sequence[Sequence[str]], max_rows: int
) -> pd.DataFrame | None:
    """Return the non-empty rows of `sheet` from its heading row on, or None if it has none."""
    sheet.reset_dimensions()
    rows: dict[int, dict[int, str]] = {}
    for line, row in enumerate(islice(sheet.rows, _MAX_EMPTY_ROWS), start=1):
        cells = {column: text for column, cell in enumerate(row) if (text := _format_cell(cell)).strip()}
        if cells and (rows or _is_heading(list(cells.values()), required_headings)):
            rows[line] = cells
            _check_row_count(len(rows) - 1, max_rows)
        elif not rows and line >= _MAX_TITLE_ROWS:
            break
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=str).sort_index(axis=1) if rows else None


def _format_cell(cell: object) -> str:
    if (value := getattr(cell, "value", None)) is None:
        return ""
    number_format = getattr(cell, "number_format", None) or ""
    # A format of zeros is how a spreadsheet keeps an ID's leading zeros.
    if isinstance(value, int) and re.fullmatch("0+", number_format):
        return str(value).zfill(len(number_format))
    return str(value).removesuffix(" 00:00:00")


def check_table_name(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise InputError(f"{path}: the name must end in .csv or .xlsx.")


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write `table` as CSV or xlsx, by the suffix of `path`. Text never becomes a formula."""
    check_table_name(path)
    with write_atomically(path) as temporary_path:
        if path.suffix.lower() == ".xlsx":
            _write_sheet(temporary_path, table)
            return
        escaped = table.rename(columns=_escape_formula)
        for column in escaped.select_dtypes(exclude="number"):
            escaped[column] = escaped[column].map(_escape_formula)
        # Excel needs a byte-order mark to read anything beyond ASCII.
        texts = [*escaped.columns, *pd.unique(escaped.select_dtypes(exclude="number").to_numpy().ravel())]
        is_ascii = all(str(text).isascii() for text in texts)
        escaped.to_csv(temporary_path, index=False, encoding="utf-8" if is_ascii else "utf-8-sig")


def _escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if (
        isinstance(value, str)
        and value.startswith(_FORMULA_START)
        and not re.fullmatch(r"[+-]?[\d.,]+", value)
    ):
        return f"'{value}"
    return value


def _write_sheet(path: Path, table: pd.DataFrame) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.styles import Font

    if len(table) >= 2**20:
        raise InputError(f"{len(table):,} rows are more than a sheet can contain. Write a .csv.")
    workbook = Workbook(write_only=True)  # row by row, so that memory stays flat
    sheet = workbook.create_sheet("Sheet1")
    sheet.freeze_panes = "A2"

    def create_text_cell(value: str, bold: bool = False) -> object:
        value = ILLEGAL_CHARACTERS_RE.sub(" ", value)
        if not (bold or value.startswith(("=", "#"))):  # those would become a formula or an error
            return value or None
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"
        if bold:
            cell.font = Font(bold=True)
        return cell

    sheet.append([create_text_cell(heading, bold=True) for heading in table.columns])
    cells = table.astype(object).where(table.notna(), None).replace({np.inf: "inf", -np.inf: "-inf"})
    for row in cells.itertuples(index=False, name=None):
        sheet.append([create_text_cell(value) if isinstance(value, str) else value for value in row])
    with path.open("wb") as stream:
        workbook.save(stream)
