"""Running nntrain commands in the test's process."""

import json
from typing import NamedTuple


class CliResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


def reject_json_constant(constant):
    raise AssertionError(f"{constant} is not valid in strict JSON")


class CliRunner:
    """Runs commands and captures their output. Arguments are converted with `str`."""

    def __init__(self, run_command, capsys):
        self._run_command = run_command
        self._capsys = capsys

    def __call__(self, *arguments):
        status = self._run_command([str(argument) for argument in arguments])
        captured = self._capsys.readouterr()
        return CliResult(status, captured.out, captured.err)

    def run_ok(self, *arguments):
        """Assert that the command succeeds, and return its stdout."""
        result = self(*arguments)
        assert result.status == 0, result.stderr
        return result.stdout

    def run_json(self, *arguments):
        """Run the command with --json, and parse its stdout. NaN and Infinity are rejected."""
        stdout = self.run_ok(*arguments, "--json")
        return json.loads(stdout, parse_constant=reject_json_constant)

    def run_error(self, *arguments, status=2):
        """Assert that the command exits with `status` and no traceback, and return its stderr."""
        result = self(*arguments)
        assert result.status == status, result
        assert "Traceback" not in result.stderr
        return result.stderr
