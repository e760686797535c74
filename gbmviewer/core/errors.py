"""The errors that are shown to users. They are caught only at the window's and the command line's edge."""


class GbmError(Exception):
    """The base class of gbmviewer's errors. The message names the cause and, if there is one, the remedy."""


class InputError(GbmError):
    """An invalid or unsupported file, table, parameter or gesture."""


class TreeError(InputError):
    """A directory that is not one series, though it may be a tree to import."""


class StorageError(GbmError):
    """A write failed. The previous content on disk is unchanged."""


class Cancelled(GbmError):
    """Raised by a `progress` callback to stop the task that called it."""
