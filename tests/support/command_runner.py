"""Running commands in this process, with their output captured."""

import json
from pathlib import Path

import pytest

from gbmviewer.cli.app import run


class CommandRunner:
    """Runs `command`, a space-separated string, followed by `arguments` that may contain spaces."""

    def __init__(self, capfd):
        self._capfd = capfd
        self.out = self.err = ""

    def __call__(self, command, *arguments):
        code = self._run(command, *arguments)
        assert not code, f"{code} {self.err}"

    def run_json(self, command, *arguments):
        self(command, *arguments, "--json")
        return json.loads(self.out, parse_constant=pytest.fail)

    def run_expecting_error(self, command, *arguments):
        """Assert that the command fails without changing the working directory, and return its message."""
        before = _snapshot_directory()
        message = self._run(command, *arguments)
        assert isinstance(message, str) and message.startswith("gbmviewer: ") and "\n" not in message
        assert (self.out, self.err) == ("", "") and _snapshot_directory() == before
        return message

    def _run(self, command, *arguments):
        self._capfd.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            run([*command.split(), *map(str, arguments)])
        self.out, self.err = self._capfd.readouterr()
        return exit_info.value.code


def _snapshot_directory():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    return CommandRunner(capfd)
