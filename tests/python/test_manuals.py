"""The man pages keep up with the programs and the header."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FLAG = re.compile(r"--[a-z][a-z-]*")

# How each program's help lists its commands.
COMMANDS = {
    "replayd": r"(?!)",
    "replayd-bench": r"replayd-bench ([a-z]+) ",
    "replayctl": r"^    ([a-z]+)  ",
}


def manual(path):
    return (ROOT / "packaging/man" / path).read_text().replace(r"\-", "-")


def help_of(program, *command):
    path = shutil.which(program, path=sysconfig.get_path("scripts")) or program
    text = subprocess.check_output([path, *command, "--help"], text=True)
    return re.sub(r"`[^`]*`", "", text)  # which quotes other programs' flags


@pytest.mark.parametrize("program", COMMANDS)
def test_a_page_describes_each_flag_of_its_program_and_no_other(program):
    helps = [help_of(program)]
    for command in re.findall(COMMANDS[program], helps[0], re.MULTILINE):
        assert re.search(rf"^\.SS (Of )?{command}\b", manual(f"man1/{program}.1"), re.MULTILINE)
        helps.append(help_of(program, command))
    offered = {*FLAG.findall(" ".join(helps)), "--version"}
    tags = re.findall(r"^\.TP\n(.*)", manual(f"man1/{program}.1"), re.MULTILINE)
    assert set(FLAG.findall(" ".join(tags))) == offered


def test_the_librarys_page_names_only_what_the_header_has():
    def names(text):
        return set(re.findall(r"\breplayd_\w+", text))

    header = (ROOT / "include/replayd/replayd.h").read_text()
    assert names(manual("man3/libreplayd.3")) <= names(header)
