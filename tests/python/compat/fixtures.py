"""What the stored fixtures hold, and the program that makes those of a new version:

    python tests/python/compat/fixtures.py tests/python/compat/VERSION

The folders of released versions are never made again. They stand for users' stores and programs.
"""

import os
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import zmq

import replayd
from replayd import _programs

HEADER = struct.Struct("<HBBIQ")  # version, kind, code, call, session
WELCOME, PING, CONFIGURE, PLACE = 1, 2, 17, 34

OPTIONS = {
    "capacity": 80,
    "mutable": ["halves", "ones"],
    "sparse": ["ones"],
    "keep_every": 2,
    "prioritized": True,
    "alpha": 1,
    "reward_timing": "with_observation",
}


def steps(first, end):
    """Between them, the fields take every encoding, keys and stripes."""
    k = np.arange(first, end)
    return {
        "k": k,
        "image": np.tile((k[:, None] + np.arange(50)).astype(np.uint8), 300),
        "halves": np.tile(k[:, None], 16).astype(np.float32),
        "ones": np.eye(64, dtype=np.float32)[k % 64],
        "reward": (k * np.pi).astype(np.float32),
    }


def make_store(folder):
    """Leaves steps 10 to 89 in "train": of two ended episodes, and of one in the journal."""
    server = replayd.Server(folder)
    client = replayd.connect(server.endpoint)
    client.table("dropped").drop()
    client.table("queue", capacity=1000, when_full="wait")
    table = client.table("train", **OPTIONS)
    with table.writer(compression="best", flush_seconds=np.inf) as writer:
        writer.extend(steps(0, 30))
        writer.end_episode("truncated")
        writer.extend(steps(30, 79))
        writer.end_episode("terminated", final={k: v[0] for k, v in steps(79, 80).items()})
    open_writer = table.writer(flush_seconds=np.inf, timeout=0.5)
    open_writer.extend(steps(80, 90))
    open_writer.flush()
    ids = next(table.episodes()).ids
    table.update(ids[10:11], {"halves": np.full((1, 16), -1, np.float32)})
    table.update_priorities(ids[10:11], [61])
    table.flush()
    os.kill(server.pid, signal.SIGKILL)
    server.close()
    return open_writer  # so that it does not close yet


def converse(endpoint):
    """Makes every kind of request, one at a time."""
    with replayd.connect(endpoint) as client:
        client.tables()
        client.stats()
        client.table("new", fields={"x": ("int8", (2, 3))}, exist_ok=False)
        table = client.table("train")
        _ = table.options, table.stats(), table.field_bytes()
        ids = next(table.episodes(fields=["k"])).ids
        table.update(ids[:1], {"halves": np.ones((1, 16), np.float32)})
        table.flush()
        table.update_priorities(ids[:1], [2])
        table.flush()
        few = {"seed": 1, "prefetch": 0}
        with table.windows(2, 3, fields=["halves", "image", "ones"], **few) as sampler:
            next(sampler)
        shape = {"observation": "k", "n_step": 2, "stack": 2, "fields": ["k", "reward"]}
        with table.transitions(3, order="prioritized", **shape, **few) as sampler:
            next(sampler)
        table.configure(capacity=50)
        table.clear()
        queue = client.table("queue")
        assert not queue.fields
        with queue.writer(flush_seconds=np.inf) as writer:
            writer.append({"noise": np.zeros(2, np.uint8)})
            writer.flush()
            writer.extend({"noise": np.ones((3, 2), np.uint8)})
        with queue.windows(1, 2, order="fifo", **few) as sampler:
            next(sampler)
        queue.flush()
        with table.writer(flush_seconds=np.inf) as writer:  # enough to need a reservation
            noise = np.random.default_rng(0).integers(256, size=(1, 15000), dtype=np.uint8)
            writer.extend(steps(0, 1) | {"image": noise})
        queue.drop()


def record(server, talk):
    """The messages that `talk` exchanges with the server, as lines of hex."""
    context = zmq.Context()
    front, back = context.socket(zmq.ROUTER), context.socket(zmq.DEALER)
    port = front.bind_to_random_port("tcp://127.0.0.1")
    back.connect(server.endpoint)
    talker = threading.Thread(target=talk, args=[f"tcp://127.0.0.1:{port}"])
    talker.start()
    lines, peer = [], b""

    def pass_request(message):
        back.send(message)
        lines.append(f"> {message.hex()}")

    def pass_reply():
        message = back.recv()
        front.send_multipart([peer, message])
        if message[2] != PING:
            lines.append(f"< {message.hex()}")

    while talker.is_alive():
        if front.poll(1):
            peer, message = front.recv_multipart()
            if message[2:3] == bytes([CONFIGURE]):  # only a client of several shards asks this
                version, _, _, _, session = HEADER.unpack_from(message)
                table = message[HEADER.size :][:4]
                pass_request(HEADER.pack(version, PLACE, 0, 9999, session) + table + b"\1\0\0\0")
            pass_request(message)
        if back.poll(1):
            pass_reply()
    context.destroy(linger=0)
    return lines


def main(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as store:
        open_writer = make_store(store)
        shutil.copy(Path(store, "data.mdb"), folder)
        command = [_programs.path("replayd"), "--dir", store, "--snapshot", folder]
        subprocess.run(command, check=True)
        with replayd.Server(store) as server:
            (folder / "messages.txt").write_text("\n".join(record(server, converse)) + "\n")
            open_writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
