"""The check of the binary interface, on a small library that is changed in one way at a time."""

import subprocess

import abi
import pytest

HEADER = """
    typedef enum order { UNIFORM = 0, FIFO = 1 } order;
    typedef struct array { long rank; } array;
    typedef struct options { long size; array field; long a; long b; order order; } options;
    typedef struct handle handle;
"""
SOURCE = """
    #include "include/library.h"
    struct handle { int secret; };
    int open_it(const options *options, int count) { return 0; }
    void close_it(handle *handle) { handle->secret = 0; }
"""

ALLOWED = {
    "nothing": ("", ""),
    "a new function": ("void close_it", "void added(void) {} void close_it"),
    "a new enumerator": ("FIFO = 1", "FIFO = 1, ONLINE = 2"),
    "a sized struct that grows": ("order order;", "order order; double c; array d;"),
    "a private struct": ("int secret;", "double more; int secret;"),
}
REFUSED = {
    "a lost function": ("close_it", "shut_it"),
    "a new parameter": ("int count", "int count, int more"),
    "a wider parameter": ("int count", "long count"),
    "an enumerator's value": ("FIFO = 1", "FIFO = 2"),
    "a plain struct that grows": ("long rank;", "long rank; long more;"),
    "a member in the middle": ("long b;", "long between; long b;"),
    "a member in the old padding": ("order order;", "order order; int c;"),
    "a lost member": (" order order;", ""),
    "swapped members": ("long a; long b;", "long b; long a;"),
    "a member's type, with growth": ("long b; order order;", "double b; order order; long c;"),
}


def build(folder, old="", new="", flags=("-g",)):
    (folder / "include").mkdir(exist_ok=True)
    (folder / "include/library.h").write_text(HEADER.replace(old, new))
    (folder / "library.c").write_text(SOURCE.replace(old, new))
    subprocess.run(["cc", *flags, "-shared", "-fPIC", "library.c"], cwd=folder, check=True)
    return abi.describe(folder / "a.out", folder / "include")


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    path = tmp_path_factory.mktemp("baseline") / "library.abi"
    path.write_text(build(path.parent))
    return path


@pytest.mark.parametrize("change", ALLOWED)
def test_what_old_programs_cannot_notice_passes(change, baseline, tmp_path):
    assert abi.breaks(build(tmp_path, *ALLOWED[change]), baseline) == ""


@pytest.mark.parametrize("change", REFUSED)
def test_what_would_break_old_programs_fails(change, baseline, tmp_path):
    assert "changes summary" in abi.breaks(build(tmp_path, *REFUSED[change]), baseline)


def test_a_library_whose_types_cannot_be_seen_does_not_pass(tmp_path):
    with pytest.raises(SystemExit, match="no debug information"):
        build(tmp_path, flags=())
