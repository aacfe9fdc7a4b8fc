#!/usr/bin/env python3
"""Checks that programs built against an earlier libreplayd work with this one.

Functions and enumerators may be added, and a struct that starts with its `size` may grow at its
end. Any other change to the binary interface fails.
"""

import argparse
import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

HERE = Path(__file__).parent

# Only what the header shows, and nothing that depends on where or for what it was built.
ABIDW_FLAGS = (
    "--drop-private-types --exported-interfaces-only --drop-undefined-syms --no-architecture "
    "--no-corpus-path --no-comp-dir-path --no-show-locs --short-locs --no-elf-needed "
    "--type-id-style hash"
)


def describe(library: Path, headers: Path) -> str:
    command = ["abidw", *ABIDW_FLAGS.split(), "--headers-dir", str(headers), str(library)]
    description = subprocess.check_output(command, text=True)
    if "<function-decl" not in description:
        raise SystemExit(f"abi.py: {library} has no debug information; build it with -g")
    return description


def sized_structs(corpus: Element) -> list[Element]:
    first_is_size = "data-member[1]/var-decl[@name='size']"
    return [each for each in corpus.iter("class-decl") if each.find(first_is_size) is not None]


def cut_growth(corpus: Element, baseline: Element) -> None:
    """Leaves each sized struct as an old caller sees it.

    abidiff has a suppression for members added at the end, but that also hides members that were
    swapped or given another type.
    """
    old_bits = {
        each.get("name"): int(each.attrib["size-in-bits"]) for each in sized_structs(baseline)
    }
    for struct in sized_structs(corpus):
        if (bits := old_bits.get(struct.get("name"))) is None:
            continue
        for member in struct.findall("data-member"):
            # One in the old padding stays, and fails: there an old caller passes garbage.
            if int(member.attrib["layout-offset-in-bits"]) >= bits:
                struct.remove(member)
                struct.set("size-in-bits", str(bits))


def breaks(description: str, baseline: Path) -> str:
    """abidiff's report of what would break old programs; empty if nothing would."""
    corpus = ElementTree.fromstring(description)
    cut_growth(corpus, ElementTree.parse(baseline).getroot())
    with NamedTemporaryFile("w", suffix=".abi") as file:
        file.write(ElementTree.tostring(corpus, "unicode"))
        file.flush()
        command = ["abidiff", "--no-added-syms", str(baseline), file.name]
        result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 0:
        return ""
    return f"{result.stdout}{result.stderr}abidiff's status was {result.returncode}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libreplayd.so, with debug information")
    parser.add_argument("--update", action="store_true", help="make it the baseline instead")
    arguments = parser.parse_args()

    baseline = HERE / "libreplayd.abi"
    description = describe(arguments.library, HERE.parents[1] / "include/replayd")
    if arguments.update:
        baseline.write_text(description)
    elif report := breaks(description, baseline):
        raise SystemExit(
            f"{report}\nabi.py: this breaks programs that were built for {baseline}; add members "
            "only at the end of a sized struct (one that was pushed past it shows as deleted)"
        )


if __name__ == "__main__":
    main()
