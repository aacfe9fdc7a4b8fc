"""What users type after replayctl's flags."""

import json
from argparse import ArgumentTypeError

import pytest

import replayd
from replayd._ctl import arguments


@pytest.mark.parametrize("text", ["5000000", "5e6", "5000000.0", "5_000_000", "5,000,000\r"])
def test_a_count_may_be_spelled_as_code_and_reports_spell_it(text):
    assert arguments.count(text) == 5_000_000


@pytest.mark.parametrize("text", ["5.000", "5.000.000", "1,5", "50,0000", "1.5", "-1", "0", ""])
def test_a_count_that_could_mean_another_is_refused(text):
    with pytest.raises(ArgumentTypeError):
        arguments.count(text)


def test_a_large_seed_keeps_every_digit():
    assert arguments.whole(str(2**64 - 1)) == 2**64 - 1


def test_a_batch_may_have_a_capital_x(ctl, table, tmp_path):
    with table.writer() as writer:
        writer.extend({"image": [[[0] * 8] * 8] * 3})
    assert "2 windows of 3" in ctl("show", table.name, tmp_path / "a.png", "--batch", "2X3").out


def test_endpoints_before_and_after_the_command_all_count(ctl, server):
    with replayd.Server() as other:
        lines = ctl("status", "--json", "--endpoint", other.endpoint).out.splitlines()
    assert [json.loads(line)["endpoint"] for line in lines] == [server.endpoint, other.endpoint]
