import importlib.metadata
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import replayd
from support import fill, run_python

EXAMPLES = [
    path
    for path in sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
    if "import torch" not in path.read_text()  # those are among the frameworks' tests
]


def test_the_version_is_the_librarys():
    assert replayd.__version__ == importlib.metadata.version("replayd-rl")


@pytest.mark.parametrize("program", ["replayd", "replayd-bench"])
def test_the_programs_are_on_the_path(program):
    path = Path(sysconfig.get_path("scripts"), program)
    assert f"usage: {program} " in subprocess.check_output([path, "--help"], text=True)


def test_sampling_on_the_host_loads_no_framework_and_no_cuda(server, table, stand_in_gpu):
    code = """
        import sys
        import replayd

        next(replayd.connect(sys.argv[1]).table(sys.argv[2]).windows(1, 1))
        print({"torch", "jax", "gymnasium"} & set(sys.modules))
        print("libcuda" in open("/proc/self/maps").read())
    """
    assert run_python(code, server.endpoint, fill(table).name) == "set()\nFalse\n"


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_example_runs(example, tmp_path):
    assert " steps " in subprocess.check_output([sys.executable, example], cwd=tmp_path, text=True)
