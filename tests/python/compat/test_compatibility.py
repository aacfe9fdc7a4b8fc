"""What each released version stored still opens, and what its clients said is still answered."""

import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import zmq
from fixtures import HEADER, OPTIONS, PING, PLACE, WELCOME, steps

import replayd
from replayd import _programs

VERSIONS = sorted(path.parent for path in Path(__file__).parent.glob("*/data.mdb"))
each_version = pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)

OPEN, STATS, TABLE_STATS, FIELD_BYTES = 16, 5, 20, 23


def test_there_are_fixtures():
    assert "1" in [version.name for version in VERSIONS]


def check_contents(server):
    with replayd.connect(server.endpoint) as client:
        assert client.tables() == ["queue", "train"]
        assert client.table("queue").options["when_full"] == "wait"
        table = client.table("train")
        assert OPTIONS.items() <= table.options.items()
        assert table.options["samples_per_insert"] == math.inf
        assert (len(table), table.stats()["inserts"]) == (80, 90)

        batch = next(table.windows(1, 70, cross_episodes=True))
        ended, interrupted = table.episodes()
        expected = steps(10, 90)
        expected["ones"][1::2] = 0
        expected["halves"][30] = -1
        for name, rows in expected.items():
            np.testing.assert_array_equal(batch[name][0], rows[:70])
            np.testing.assert_array_equal(interrupted[name], rows[70:])
        assert batch["k"][batch.is_first].tolist() == [30]
        assert batch["k"][batch.is_last].tolist() == [29, 79]
        assert ended["k"][ended.is_terminal & ~ended.has_action].tolist() == [79]

        drawn = next(table.windows(100, 1, order="prioritized", seed=0))
        assert 40 in drawn["k"]
        np.testing.assert_allclose(
            drawn.probabilities, np.where(drawn["k"][:, 0] == 40, 0.61, 0.01)
        )


@each_version
def test_its_store_is_whole_and_opens_with_all_that_it_held(version, tmp_path):
    shutil.copy(version / "data.mdb", tmp_path)
    subprocess.run([_programs.path("replayd"), "--check", "--dir", tmp_path], check=True)
    with replayd.Server(tmp_path) as server:
        check_contents(server)


@each_version
def test_its_snapshot_restores(version):
    with replayd.Server(restore=version) as server:
        check_contents(server)


@each_version
def test_its_table_takes_another_shard_however_it_was_laid_out(version, tmp_path):
    shutil.copy(version / "data.mdb", tmp_path)
    with replayd.Server(tmp_path) as old, replayd.Server() as new:
        for endpoints in [old.endpoint, new.endpoint], [new.endpoint, old.endpoint]:
            with replayd.connect(endpoints) as client:
                assert len(client.table("train")) == 80


def lasting(kind, request, body):
    """The part of a reply's body that every later server must repeat."""
    if kind == WELCOME:
        return body[:8]  # the store
    if kind == OPEN and b"\x03new" in request:
        return body[4:]  # after its random id
    if kind == TABLE_STATS:
        return body[:32]  # up to the figures that depend on the machine
    return b"" if kind in (STATS, FIELD_BYTES, PLACE) else body


@each_version
def test_its_clients_requests_get_the_same_replies(version, tmp_path):
    lines = [line.partition(" ") for line in (version / "messages.txt").read_text().splitlines()]
    shutil.copy(version / "data.mdb", tmp_path)
    with replayd.Server(tmp_path) as server, zmq.Context.instance().socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.connect(server.endpoint)
        session, requests, replies = bytes(8), {}, {}
        for direction, _, text in lines:
            message = bytes.fromhex(text)
            call = message[4:8] or bytes(4)  # the first is empty
            if direction == ">":
                requests[call] = message
                socket.send(message and message[:8] + session + message[HEADER.size :])
                continue
            while call not in replies:
                reply = socket.recv()
                if reply[2] != PING:
                    replies[reply[4:8]] = reply
            reply, kind = replies.pop(call), message[2]
            session = reply[8 : HEADER.size]
            assert reply[2:4] == message[2:4], reply  # its kind and status
            new, old = (lasting(kind, requests[call], m[HEADER.size :]) for m in (reply, message))
            assert len(reply) >= len(message)  # replies may grow
            assert new[: len(old)] == old, f"kind {kind}"
