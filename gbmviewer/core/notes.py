"""Conditional notes on a result."""

from collections.abc import Mapping


def select_notes(notes: Mapping[str, object]) -> tuple[str, ...]:
    """Return the keys of `notes` whose values are true."""
    return tuple(note for note, condition in notes.items() if condition)
