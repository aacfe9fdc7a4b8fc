import numpy as np
import pytest

import replayd
from support import all_ids, fill, is_whole


def write_episodes(table, lengths):
    k = 0
    with table.writer() as writer:
        for length in lengths:
            writer.extend({"k": np.arange(k, k + length), "other": np.zeros(length)})
            writer.end_episode("terminated")
            k += length
    return table


def test_a_batch_is_read_again_from_its_ids_and_that_is_not_sampling(table):
    batch = next(fill(table).windows(4, 3, prefetch=0))
    again = table.read(batch.ids[:, 0], 3)
    assert is_whole(again)
    np.testing.assert_equal(dict(again), dict(batch))
    np.testing.assert_equal(vars(again), vars(batch))
    assert table.stats()["samples"] == 12


@pytest.mark.parametrize("axes", [(), (6,), (2, 3)])
def test_what_is_read_has_the_axes_of_the_ids_and_then_time(table, axes):
    k = np.arange(np.prod(axes, dtype=int)).reshape(axes)
    batch = fill(table).read(all_ids(table)[k], fields=["k"])
    assert list(batch) == ["k"]
    np.testing.assert_array_equal(batch["k"], k[..., None], strict=True)
    assert (batch.ids.shape, batch.is_first.shape) == ((*axes, 1, 20), (*axes, 1))


def test_a_step_that_is_not_in_the_table_is_not_found(table):
    ids = all_ids(fill(table))
    table.configure(capacity=10)
    for index, length in ((89, 1), (99, 2)):
        with pytest.raises(replayd.NotFoundError):
            table.read(ids[[index]], length)


def test_episodes_come_whole_and_in_order(table):
    write_episodes(table, [2, 1, 3])
    with table.writer() as writer:
        writer.append({"k": 6, "other": 0})
        writer.flush()
        found = list(table.episodes(fields=["k"]))
    assert [episode["k"].tolist() for episode in found] == [[0, 1], [2], [3, 4, 5]]
    assert list(found[2]) == ["k"]
    assert found[2].is_terminal.tolist() == [False, False, True]
    assert found[2].ids.shape == (3, 20)


def test_there_may_be_no_episodes_or_more_than_one_listing_holds(table):
    assert list(table.episodes()) == []
    write_episodes(table, [1] * 600)
    assert [episode["k"].item() for episode in table.episodes()] == list(range(600))


def test_episodes_that_lose_steps_on_the_way_are_left_out(table):
    episodes = write_episodes(table, [2, 2, 2]).episodes()
    next(episodes)
    table.configure(capacity=3)
    assert [episode["k"].tolist() for episode in episodes] == [[4, 5]]
