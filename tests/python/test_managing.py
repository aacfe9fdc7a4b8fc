"""Listing, describing and dropping tables; keys and snapshots."""

import math
import pickle
import subprocess

import pytest

import replayd
from replayd import _programs
from support import fill, is_whole


def test_options_reopen_the_same_table(client, new_table):
    table = new_table(sparse=["image"], keep_every=4, when_full="wait", min_size=3)
    options = table.options
    assert options["sparse"] == ["image"]
    assert (options["when_full"], options["capacity"]) == ("wait", math.inf)
    assert client.table(table.name, create=False, **options).options == options


def test_a_dropped_table_is_gone_for_every_handle(client, table):
    other = client.table(fill(table).name)
    assert table.name in client.tables()
    table.drop()
    assert table.name not in client.tables()
    with pytest.raises(replayd.NotFoundError, match="dropped"):
        len(other)
    with pytest.raises(replayd.NotFoundError, match="there is no table"):
        client.table(table.name, create=False)


def test_a_name_that_the_server_takes_can_be_opened(client):
    assert client.table("no\u00a0break").name in client.tables()


def test_the_servers_figures_are_a_part_of_a_tables(client, table):
    assert table.field_bytes() == {}
    stats = fill(table).stats()
    assert client.stats().keys() < stats.keys()
    assert stats["heap_gb"] + stats["mapped_gb"] == pytest.approx(stats["ram_gb"])
    assert sum(table.field_bytes().values()) == pytest.approx(stats["stored_bytes"], abs=2)


def test_a_pickled_table_keeps_its_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server_key, client_key = replayd.keygen("keys")
    with replayd.Server(listen="tcp://127.0.0.1:*", key_file=server_key) as server:
        assert [endpoint[:3] for endpoint in server.endpoints] == ["tcp", "ipc"]
        with replayd.connect(server.endpoint, key_file=client_key) as client:
            pickled = pickle.dumps(fill(client.table("train")))
        monkeypatch.chdir("/")
        assert len(pickle.loads(pickled)) == 100


def test_a_server_starts_from_a_snapshot(tmp_path):
    with replayd.Server(tmp_path / "store") as server, replayd.connect(server.endpoint) as client:
        fill(client.table("train"))
    program = [_programs.path("replayd"), "--dir", tmp_path / "store"]
    subprocess.run([*program, "--snapshot", tmp_path / "copy"], check=True)
    with replayd.Server(restore=tmp_path / "copy") as server:
        assert is_whole(next(replayd.connect(server.endpoint).table("train").windows(2, 100)))
