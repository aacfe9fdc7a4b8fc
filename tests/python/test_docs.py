import subprocess

import pytest

import pages


@pytest.mark.parametrize("page", pages.with_python(frameworks=False), ids=lambda page: page.name)
def test_the_python_runs(page, tmp_path):
    pages.run_python(page, tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in pages.PAGES if pages.code(page, "c")], ids=lambda page: page.name
)
def test_the_c_compiles(page):
    command = ["cc", "-std=c11", "-Wall", "-Wpedantic", "-Werror", "-fsyntax-only"]
    command += ["-include", pages.ROOT / "include/replayd/replayd.h", "-I", pages.ROOT / "include"]
    subprocess.run([*command, "-xc", "-"], input=pages.code(page, "c"), text=True, check=True)


def test_blocks_run_in_order_unless_marked_and_fail_at_their_line(tmp_path, capfd):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 1\n```\n"
        "<!-- not run -->\n```python\nx = 2\n```\n"
        "```sh\nx=3\n```\n"
        "- in a list:\n  ```python\n  1 / (x - 1)\n  ```\n"
    )
    with pytest.raises(subprocess.CalledProcessError):
        pages.run_python(page, tmp_path)
    errors = capfd.readouterr().err
    assert "line 13" in errors
    assert "ZeroDivisionError" in errors
