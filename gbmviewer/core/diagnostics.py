"""Typed caveats that are attached to a result and passed on to whatever is made from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from gbmviewer.core.errors import InputError

Severity = Literal["info", "warning", "error"]


@dataclass(frozen=True)
class Diagnostic:
    """A value with an "error" is known to be wrong, and is neither exported nor trained on."""

    code: str
    """A stable identifier for code and tables, such as "registration_failed"."""
    severity: Severity
    message: str
    role: str = ""
    """The role of the image or ROI that it concerns, if any."""


def get_messages(diagnostics: Iterable[Diagnostic]) -> tuple[str, ...]:
    """Return the distinct messages, in order."""
    return tuple(dict.fromkeys(diagnostic.message for diagnostic in diagnostics))


def raise_on_error(diagnostics: Iterable[Diagnostic]) -> None:
    """Raise `InputError` with the message of the first error."""
    for diagnostic in diagnostics:
        if diagnostic.severity == "error":
            raise InputError(diagnostic.message)
