import signal

import numpy as np
import pytest

import replayd
from replayd.dreamer import Replay
from support import python, streams

WORKERS, CHUNKS, ROWS, LENGTH = 2, 4, 20, 5
STEPS = CHUNKS * ROWS
ALL_STEPS = [(worker, t) for worker in range(WORKERS) for t in range(STEPS)]


@pytest.fixture
def chunks(tmp_path):
    """The files of the stock buffer, oldest first. Episodes have 7 steps."""
    for chunk in range(CHUNKS):
        for worker in range(WORKERS):
            t = np.arange(chunk * ROWS, (chunk + 1) * ROWS)
            uuids = f"w{worker}c{chunk}-w{worker}c{chunk + 1}"
            np.savez(
                tmp_path / f"20250101T00000{chunk}F00000{worker}-{uuids}-{ROWS}.npz",
                t=t,
                worker=np.full(ROWS, worker),
                is_first=t % 7 == 0,
                is_last=t % 7 == 6,
                stepid=np.zeros((ROWS, 20), np.uint8),
                **{"dyn/deter": np.zeros((ROWS, 2000), np.float32)},
            )
    return sorted(tmp_path.iterdir())


def load(folder, capacity=None):
    """The windows after a start and a `load`, and the steps that are then stored."""
    with Replay(LENGTH, capacity, folder, ram_gb=0.25) as replay:
        replay.load()
        with replayd.connect(dir=folder) as client:
            rows = [row for stream in streams(client.table("train")) for row in stream]
        return len(replay), sorted((int(row["worker"]), int(row["t"])) for row in rows)


def test_chunks_are_imported_once(tmp_path, chunks):
    for _ in range(2):
        assert load(tmp_path) == (WORKERS * (STEPS - LENGTH + 1), ALL_STEPS)
    assert all(chunk.exists() for chunk in chunks)


def test_chunks_are_imported_again_when_the_store_is_deleted(tmp_path, chunks):
    load(tmp_path)
    (tmp_path / "data.mdb").unlink()
    assert load(tmp_path)[1] == ALL_STEPS


def test_chunks_too_old_for_the_capacity_are_not_read(tmp_path, chunks, caplog):
    chunks[0].write_text("damaged")
    windows, steps = load(tmp_path, capacity=2 * (ROWS - LENGTH + 1))
    assert (windows, steps) == (32, [step for step in ALL_STEPS if step[1] >= STEPS - ROWS])
    assert "skipping" not in caplog.text


def test_another_store_is_not_taken_for_an_empty_folder(tmp_path, server):
    with Replay(LENGTH, directory=tmp_path, ram_gb=0.25) as replay:
        replay.load()
    with (
        Replay(LENGTH, endpoint=server.endpoint) as replay,
        pytest.raises(replayd.InvalidError, match="another run's store"),
    ):
        replay.load(directory=tmp_path)


@pytest.mark.parametrize("damage", ["torn", "flipped"])
def test_a_damaged_chunk_is_skipped_and_no_window_spans_it(tmp_path, chunks, caplog, damage):
    data = bytearray(chunks[2].read_bytes())
    data[len(data) // 2] ^= 1
    chunks[2].write_bytes(data[:1000] if damage == "torn" else data)
    kept = [(worker, t) for worker, t in ALL_STEPS if worker or t // ROWS != 1]
    for _ in range(2):
        assert load(tmp_path) == (len(kept) - 3 * (LENGTH - 1), kept)
    assert caplog.text.count(f"skipping {chunks[2]}") == 1


def test_imported_steps_are_not_queued_as_new_and_their_latents_can_be_rewritten(tmp_path, chunks):
    with Replay(LENGTH, online=True, ram_gb=0.25) as replay:
        replay.load(directory=tmp_path)
        batch = replay.sample(16)
        assert (batch["t"][:, 0] % LENGTH).any()
        replay.update({"stepid": batch["stepid"], "dyn/deter": batch["dyn/deter"] + 1})
        replay.save()
        assert replay.sample(64)["dyn/deter"].any()


@pytest.mark.parametrize("is_flushed", [False, True])
def test_an_import_that_is_killed_goes_on_where_it_stopped(tmp_path, chunks, is_flushed):
    code = """
        import itertools, os, signal, sys
        import replayd
        from replayd.dreamer import Replay
        extend, calls = replayd.Writer.extend, itertools.count()
        def extend_and_die(writer, steps):
            extend(writer, steps)
            if next(calls) == 7:  # in the middle of a chunk
                if sys.argv[2] == "True":
                    writer.flush()
                os.kill(os.getpid(), signal.SIGKILL)
        replayd.Writer.extend = extend_and_die
        Replay(5, directory=sys.argv[1], ram_gb=0.25).load()
    """
    for _ in range(2):
        with python(code, tmp_path, is_flushed) as process:
            assert process.wait() == -signal.SIGKILL
    # Steps that are added meanwhile must not pass for imported ones.
    with Replay(LENGTH, directory=tmp_path, ram_gb=0.25) as replay:
        flags = {"is_first": True, "is_last": False}
        replay.add({"t": 0, "worker": 9, **flags, "dyn/deter": np.zeros(2000, np.float32)})
    assert load(tmp_path)[1] == [*ALL_STEPS, (9, 0)]
