import uuid
from typing import NamedTuple

import pytest

from replayd._ctl import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def run(capfd):
    """Runs replayctl in this process, and checks its exit status."""

    def run(*words, status=0):
        try:
            returned = main([str(word) for word in words])
        except SystemExit as exit:
            returned = exit.code
        result = Result(returned, *capfd.readouterr())
        assert result.status == status, result
        return result

    return run


@pytest.fixture
def ctl(run, server):
    """The same, on the tests' server."""
    return lambda *words, **expected: run("--endpoint", server.endpoint, *words, **expected)


@pytest.fixture
def name():
    """Of a table that does not exist."""
    return uuid.uuid4().hex


@pytest.fixture
def imported(ctl, client):
    """Imports into a new table, and returns that."""

    def imported(*words):
        name = uuid.uuid4().hex
        ctl("import", name, *words)
        return client.table(name, create=False)

    return imported
