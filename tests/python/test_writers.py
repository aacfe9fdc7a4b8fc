import math

import numpy as np
import pytest

import replayd
from support import episodes, run_python, streams


def test_final_is_a_last_row_with_no_action(table):
    with table.writer() as writer:
        writer.append({"observation": 1, "reward": 0.5})
        writer.end_episode("terminated", final={"observation": 2})
    [rows] = streams(table)
    assert [row["observation"] for row in rows] == [1, 2]
    assert [row["reward"] for row in rows] == [0.5, 0]
    assert [row["has_action"] for row in rows] == [True, False]
    assert [row["is_terminal"] for row in rows] == [False, True]


@pytest.mark.parametrize("compression", ["auto", "best", "fast"])
def test_extend_appends_many_steps(table, compression):
    with table.writer(compression=compression) as writer:
        writer.extend({"k": [0, 1, 2]})
        writer.append({"k": 3})
        writer.end_episode("terminated")
        writer.extend({"k": np.arange(4.0, 6.0)})
    assert episodes(table, "k") == [([0, 1, 2, 3], "terminated"), ([4, 5], "truncated")]


def test_steps_appear_without_a_flush(table):
    with table.writer() as writer:
        writer.append({"k": 7})
        assert next(table.windows(1, 1))["k"].item() == 7


def test_a_vector_writer_writes_the_streams_that_the_mask_selects(table):
    with table.vector_writer(3) as writer:
        writer.append({"k": [0, 10, 20]})
        writer.append({"k": [1, -1, 21]}, mask=[True, False, True])
        writer.end_episode("terminated", final={"k": [2, -1, -1]}, mask=np.arange(3) == 0)
        writer.extend({"k": [[3, 11, -1], [4, 12, -1]]}, mask=[True, True, False])
        writer.end_episode("truncated", mask=np.zeros(3, bool))
    assert episodes(table, "k") == [
        ([0, 1, 2], "terminated"),
        ([3, 4], "truncated"),
        ([10, 11, 12], "truncated"),
        ([20, 21], "truncated"),
    ]


def test_thousands_of_streams_share_the_clients_threads_and_keep_to_their_bound(server, table):
    streams, steps, step_bytes, queue_bytes = 4096, 400, 200, 2 << 20
    bound = 8 * queue_bytes + streams * (48 * 1024 + 12 * step_bytes + 2 * 1024)
    assert streams * steps * step_bytes > 1.3 * bound
    code = f"""
        import sys
        import numpy as np, replayd

        def usage():
            status = dict(line.split(":", 1) for line in open("/proc/self/status"))
            return int(status["Threads"]), int(status["VmHWM"].split()[0]) * 1024

        table = replayd.connect(sys.argv[1]).table(sys.argv[2])
        random = np.random.default_rng(0)
        before = usage()
        with table.vector_writer({streams}, queue_bytes={queue_bytes}) as writer:
            for _ in range({steps}):
                noise = random.integers(256, size=({streams}, {step_bytes}), dtype=np.uint8)
                writer.append(dict(noise=noise))
            print(*np.subtract(usage(), before))
    """
    more_threads, more_bytes = map(int, run_python(code, server.endpoint, table.name).split())
    assert len(table) == streams * steps
    assert more_threads == 0
    assert more_bytes < bound


@pytest.mark.parametrize("mask", [[0, 1], [True], [[True, True]], True])
def test_a_mask_is_one_bool_for_each_stream(table, mask):
    with table.vector_writer(2) as writer, pytest.raises(ValueError, match=r"mask.*bool\[2\]"):
        writer.append({"k": [1, 2]}, mask=mask)


def test_only_a_vector_writer_takes_a_mask(table):
    with table.writer() as writer, pytest.raises(replayd.InvalidError, match="vector_writer"):
        writer.append({"k": 1}, mask=[True])


def test_a_vector_writer_needs_an_axis_of_streams(table):
    with table.vector_writer(2) as writer, pytest.raises(replayd.InvalidError, match='"k"'):
        writer.append({"k": [1, 2, 3]})


@pytest.mark.parametrize(
    "option", [{"compression": "zip"}, {"timeout": -1}, {"timeout": None}, {"queue_bytes": 0.5}]
)
def test_a_bad_option_is_refused_by_name(table, option):
    with pytest.raises(replayd.InvalidError, match=next(iter(option))):
        table.writer(**option)


def test_a_bad_ending_lists_the_good_ones(table):
    with table.writer() as writer, pytest.raises(replayd.InvalidError, match="'truncated'"):
        writer.end_episode("done")


def test_a_final_row_alone_is_no_episode(table):
    with table.writer() as writer, pytest.raises(replayd.InvalidError, match="episode"):
        writer.end_episode("truncated", final={"k": 1})


def test_a_writer_that_is_dropped_flushes(table):
    table.writer(flush_seconds=math.inf).append({"k": 1})
    assert len(table) == 1


def test_closing_twice_is_harmless(table):
    with table.writer() as writer:
        writer.close()
    with pytest.raises(replayd.InvalidError, match="the writer is closed"):
        writer.append({"k": 1})
