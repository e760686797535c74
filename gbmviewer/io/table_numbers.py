"""Decimal and thousands separators in text cells. "1.203" is read only if the table shows which it is."""

from collections.abc import Callable

import pandas as pd

_OTHER_SIGN = {".": ",", ",": "."}
_AMBIGUOUS = r"[-+]?[1-9]\d{{0,2}}[{0}]\d{{3}}"
_DECIMAL = r"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{1}]\d{{3}})+)[{0}]\d+(?:[eE][-+]?\d+)?"
_GROUPED = r"[-+]?[1-9]\d{{0,2}}(?:[{0}]\d{{3}})+(?:[.,]\d+)?"
_GROUPING_SPACES = " \xa0\u202f\u2009'’"
_MIN_THOUSANDS_MEDIAN = 100

RaiseForFirst = Callable[[pd.Series, str], None]


def find_decimals(cells: pd.Series, sign: str) -> tuple[pd.Series, pd.Series]:
    """Return where `sign` is certainly a decimal separator in `cells`, and where it may group thousands."""
    is_ambiguous = cells.str.fullmatch(_AMBIGUOUS.format(sign))
    return cells.str.fullmatch(_DECIMAL.format(sign, _OTHER_SIGN[sign])) & ~is_ambiguous, is_ambiguous


def normalise_numbers(
    cells: pd.Series, table: pd.DataFrame, separator: str, raise_for_first: RaiseForFirst
) -> pd.Series:
    """Return the column `cells` of `table` with decimal points and without thousands separators."""
    is_spaced = cells.str.fullmatch(_GROUPED.format(_GROUPING_SPACES))
    cells = cells.mask(is_spaced, cells[is_spaced].str.replace(f"[{_GROUPING_SPACES}]", "", regex=True))
    decimals = {sign: find_decimals(cells, sign) for sign in _OTHER_SIGN}
    if decimals["."][0].any():
        raise_for_first(
            decimals[","][0], "has a comma where the column uses points. Use one decimal sign only."
        )
    is_ambiguous = decimals["."][1] | decimals[","][1]
    for sign, other_sign in _OTHER_SIGN.items():
        has_groups = cells.str.fullmatch(_GROUPED.format(sign)) & ~is_ambiguous & ~decimals[sign][0]
        has_groups &= decimals[other_sign][0] | cells.str.fullmatch(rf"[-+]?\d+(?:[{sign}]\d{{3}}){{2,}}")
        cells = cells.mask(has_groups, cells[has_groups].str.replace(sign, ""))
    magnitudes = pd.to_numeric(cells[~is_ambiguous].str.replace(",", "."), errors="coerce").abs().dropna()
    is_large = len(magnitudes) > 0 and magnitudes.median() >= _MIN_THOUSANDS_MEDIAN
    for sign, other_sign in _OTHER_SIGN.items():
        is_certain, is_unresolved = decimals[sign]
        if is_certain.any() or not is_unresolved.any():
            continue
        uses_sign = _get_usage(table, sign)[0] and not decimals[other_sign][0].any()
        uses_other, may_use_other = _get_usage(table, other_sign)
        if uses_other and is_large and not uses_sign:
            cells = cells.mask(is_unresolved, cells[is_unresolved].str.replace(sign, ""))
            continue
        # A file that is separated by commas has decimal points, and one with semicolons often decimal commas.
        is_conventional = (sign == "." or separator == ";") and (not is_large or separator == ",")
        if uses_other or not (uses_sign or (is_conventional and not may_use_other)):
            raise_for_first(
                is_unresolved,
                "could be thousands or a decimal. Use one decimal sign and no thousands separator.",
            )
    return cells.str.replace(",", ".")


def _get_usage(table: pd.DataFrame, sign: str) -> tuple[bool, bool]:
    """Return whether any cell of `table` has `sign` as a decimal separator for certain, and possibly."""
    is_possible = False
    for _, cells in table.items():
        is_certain, is_ambiguous = find_decimals(cells[cells.str.contains(sign, regex=False)], sign)
        if is_certain.any():
            return True, True
        is_possible |= bool(is_ambiguous.any())
    return False, is_possible
