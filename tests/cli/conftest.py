from tests.support.command_runner import cli

__all__ = ["cli"]
