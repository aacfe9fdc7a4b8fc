import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples/dqn_cartpole.py"


def test_the_example_trains_on_what_it_records(tmp_path):
    command = [sys.executable, EXAMPLE, "--steps", "4000"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert re.findall(r"(\d+) steps  return \d", output) == ["2000", "4000"]
    assert float(re.search(r"replayed (\S+) times", output)[1]) > 10
