"""Mutable and sparse fields, and updates that outlive their process."""

import multiprocessing
import os
import signal

import numpy as np
import pytest

import replayd
from support import all_ids, run_python


def with_latents(table, steps=6):
    """One episode, in which step k has the latent [k, k]."""
    k = np.arange(steps)
    with table.writer() as writer:
        writer.extend({"k": k, "dyn": {"deter": np.stack([k, k], 1).astype(np.float32)}})
        writer.end_episode("truncated")
    return table


def latents(table):
    return next(table.episodes())["dyn/deter"][:, 0].tolist()


@pytest.fixture
def table(new_table):
    return with_latents(new_table(mutable=["dyn/deter"]))


def test_an_update_converts_as_append_does_and_the_last_of_an_id_wins(table):
    table.update(all_ids(table)[[1, 3, 1]], {"dyn": {"deter": [[10, 10], [30, 30], [11, 11]]}})
    table.flush()
    assert latents(table) == [0, 11, 2, 30, 4, 5]


def test_a_slice_of_a_batch_of_windows_is_updated(table):
    batch = table.read(all_ids(table)[[0, 3]], 3)
    table.update(batch.ids[:, 1:], {"dyn/deter": (-batch["dyn/deter"])[:, 1:]})
    table.flush()
    assert latents(table) == [0, -1, -2, 3, -4, -5]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"k": np.zeros((2, 3), int)}, '"k"'),
        ({"nothing": np.zeros((2, 3))}, '"nothing"'),
        ({"dyn/deter": np.zeros((3, 2, 2))}, r'"dyn/deter".*\[2, 3\]'),
        ({"dyn/deter": np.zeros((2, 3, 5))}, '"dyn/deter"'),
        ({"dyn/deter": np.full((2, 3, 2), 2**24 + 1)}, '"dyn/deter".*cannot hold'),
    ],
)
def test_a_bad_update_is_refused_by_name_and_changes_nothing(table, values, message):
    with pytest.raises(replayd.InvalidError, match=message):
        table.update(all_ids(table).reshape(2, 3, 20), values)
    table.flush()
    assert latents(table) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("ids", [np.zeros((1, 20), int), np.zeros((20, 1), np.uint8), None])
def test_what_is_not_ids_is_refused(table, ids):
    with pytest.raises(replayd.InvalidError, match=r"ids: expected uint8\[\.\.\., 20\]"):
        table.update(ids, {"dyn/deter": np.zeros((1, 2))})


def test_an_update_of_no_steps_does_nothing(table):
    table.update(all_ids(table)[:0], {"dyn/deter": np.zeros((0, 2))})
    table.flush()
    assert latents(table) == [0, 1, 2, 3, 4, 5]


def test_updates_of_evicted_steps_are_counted(table):
    ids = all_ids(table)
    table.configure(capacity=2)
    table.update(ids, {"dyn/deter": np.ones((6, 2))})
    table.flush()
    assert table.stats()["stale_updates"] == 4
    assert table.stats()["disk_writes_gb_per_day"] > 0


def test_only_the_first_rows_of_a_field_may_be_fetched(table):
    batch = next(table.windows(8, 4, first_rows={"dyn/deter": 1}))
    assert (batch["k"].shape, batch["dyn/deter"].shape) == ((8, 4), (8, 1, 2))
    assert (batch["dyn/deter"][:, 0, 0] == batch["k"][:, 0]).all()


def test_a_sparse_field_is_kept_at_every_kth_step(new_table):
    table = with_latents(new_table(sparse=["dyn/deter"], keep_every=2))
    assert latents(table) == [0, 0, 2, 0, 4, 0]
    assert set(next(table.windows(256, 2, seed=0))["k"][:, 0]) == {0, 2, 4}


def count_up(table, ids):
    for count in range(1, 501):
        table.update(ids, {"dyn/deter": np.full((len(ids), 2), count)})


def test_closing_waits_for_queued_updates(server, table):
    with replayd.connect(server.endpoint) as client:
        same = client.table(table.name)
        count_up(same, all_ids(table))
    assert latents(table) == [500] * 6
    with pytest.raises(replayd.InvalidError, match="the table is closed"):
        same.flush()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_childs_queued_updates_arrive_before_it_exits(table, method):
    table.flush()  # so that a fork inherits the handle
    context = multiprocessing.get_context(method)
    child = context.Process(target=count_up, args=(table, all_ids(table)))
    child.start()
    child.join()
    assert child.exitcode == 0
    assert latents(table) == [500] * 6


def test_queued_updates_arrive_before_an_exiting_owner_stops_its_server(tmp_path):
    code = """
        import sys
        import numpy as np, replayd

        server = replayd.Server(sys.argv[1], ram_gb=0.25)
        table = replayd.connect(server.endpoint).table("t")
        ids = next(table.episodes()).ids
        for count in range(1, 501):
            table.update(ids, {"dyn/deter": np.full((6, 2), count)})
    """
    with replayd.Server(tmp_path, ram_gb=0.25), replayd.connect(dir=tmp_path) as client:
        with_latents(client.table("t", mutable=["dyn/deter"]))
    run_python(code, tmp_path)
    with replayd.Server(tmp_path, ram_gb=0.25), replayd.connect(dir=tmp_path) as client:
        assert latents(client.table("t")) == [500] * 6


def test_flushed_updates_survive_a_kill(tmp_path):
    with replayd.Server(tmp_path, ram_gb=0.25) as server, replayd.connect(dir=tmp_path) as client:
        table = with_latents(client.table("t", mutable=["dyn/deter"]))
        count_up(table, all_ids(table))
        table.flush()
        os.kill(server.pid, signal.SIGKILL)
    with replayd.Server(tmp_path, ram_gb=0.25), replayd.connect(dir=tmp_path) as client:
        assert latents(client.table("t")) == [500] * 6
