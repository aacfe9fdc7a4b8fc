"""The programs that the wheel carries, and the entry points that put them on the PATH."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from replayd import _native


def path(program: str) -> Path:
    # Beside the extension, which an editable install keeps apart from this file.
    return Path(_native.__file__).parent / "bin" / program


def server() -> NoReturn:
    _become("replayd")


def bench() -> NoReturn:
    _become("replayd-bench")


def _become(program: str) -> NoReturn:
    # Python ignores these two, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(path(program), [program, *sys.argv[1:]])
