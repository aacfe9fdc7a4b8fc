"""A fixture for the tests of the adapters."""

import uuid
from contextlib import ExitStack

from replayd import _embedded


def store(server, monkeypatch):
    """Options for a new table. Buffers are closed at the end, while their server is still there."""
    connect = _embedded.connect
    with ExitStack() as clients:
        monkeypatch.setattr(_embedded, "connect", lambda *to: clients.enter_context(connect(*to)))
        yield {"endpoint": server.endpoint, "table": uuid.uuid4().hex}
