"""Running the `aewc` command in this process."""

import json

from typer.testing import CliRunner

from aewc.cli import app


def flags(**settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def aewc(*words, **settings):
    return CliRunner().invoke(app, [*map(str, words), *flags(**settings)])


def as_json(*words, **settings):
    result = aewc(*words, "--json", **settings)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def assert_complaint(stderr, message):
    complaint = stderr[stderr.index("aewc: ") :]
    assert message in complaint
    assert len(complaint.splitlines()) <= 2
    assert "Traceback" not in stderr


def assert_bad_input(result, message):
    assert (result.exit_code, result.stdout) == (2, ""), result.stderr
    assert_complaint(result.stderr, message)
