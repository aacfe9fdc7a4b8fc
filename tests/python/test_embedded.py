import pickle
from pathlib import Path

import pytest

import replayd
from replayd import _embedded


def is_served(folder):
    return (folder / "replayd.sock").exists()


def store_one_step(client):
    with client.table("train").writer() as writer:
        writer.append({"x": 1})


def test_an_endpoint_is_used_and_left_running(server, client, tmp_path):
    with _embedded.connect(server.endpoint, tmp_path, 1) as embedded:
        assert embedded.endpoint == server.endpoint
    assert not list(tmp_path.iterdir())
    assert len(client.table("still there")) == 0


def test_users_of_a_directory_share_a_server_until_the_last_is_done(tmp_path):
    folder = tmp_path / "store"
    first = _embedded.connect(None, folder, 0.25)
    (tmp_path / "link").symlink_to(folder)
    second = _embedded.connect(None, tmp_path / "link", 0.5)
    store_one_step(first)
    first.close()
    stats = second.table("train").stats()
    assert (stats["items"], stats["ram_budget_gb"]) == (1, 0.25)
    del second
    assert not is_served(folder)


def test_a_server_of_someone_else_is_shared_and_left_running(tmp_path):
    with replayd.Server(tmp_path, ram_gb=0.25):
        with _embedded.connect(None, tmp_path, 0.5) as client:
            assert client.table("train").stats()["ram_budget_gb"] == 0.25
        assert is_served(tmp_path)


def test_the_store_is_taken_over_when_its_server_goes(tmp_path):
    with replayd.Server(tmp_path, ram_gb=0.25):
        client = _embedded.connect(None, tmp_path, 0.5)
        store_one_step(client)
    with client:
        store_one_step(client)
        stats = client.table("train").stats()
        assert (stats["items"], stats["ram_budget_gb"]) == (2, 0.5)
    assert not is_served(tmp_path)


def test_with_no_directory_the_store_is_temporary():
    with _embedded.connect(None, None, 0.25) as client:
        store_one_step(client)
        with pickle.loads(pickle.dumps(client)) as copy:
            assert len(copy.table("train")) == 1
    assert not Path(client.endpoint.removeprefix("ipc://")).parent.exists()


def test_a_server_that_cannot_start_says_why(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(replayd.UnavailableError, match="Not a directory"):
        _embedded.connect(None, tmp_path / "file", 0.25)
