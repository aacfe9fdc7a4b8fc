#!/usr/bin/env python3
"""Adds to a repaired wheel the notices that the libraries bundled in it require.

They are taken from the Debian or Ubuntu packages that the libraries came from, so they always match
what is bundled. A library whose notice cannot be found is an error.
"""

import argparse
import platform
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

PREFACE = """\
replayd is under the MIT licence, in LICENSE. This wheel also bundles the libraries below, each
under its own terms. They are in {folder}/, as the distribution built them, except that
auditwheel has changed their names and search paths. They are linked dynamically, so you may replace
any of them with a build of your own, under the same file name.

{contents}

Their complete source, with the distribution's changes and build scripts, is in those source
packages of {system}. On that system this fetches it:

    apt-get source --download-only {sources}

Some are under the LGPL or the MPL. Whoever publishes this wheel must make the source of those
available along with it.
"""

# Debian's notices refer to these texts rather than hold them.
COMMON_LICENCES = Path("/usr/share/common-licenses")


class Origin(NamedTuple):
    package: str
    source: str  # as NAME=VERSION


def ask_dpkg(*arguments: str) -> str:
    try:
        return subprocess.check_output(["dpkg-query", *arguments], text=True)
    except FileNotFoundError:
        raise SystemExit(
            "notices.py: this needs dpkg; build the wheel on Debian or Ubuntu"
        ) from None


def origin(bundled: str) -> Origin:
    name = re.sub(r"-[0-9a-f]{8}(?=[.-])", "", bundled)  # auditwheel adds a hash
    try:
        package = ask_dpkg("--search", f"*/{name}").partition(": ")[0]
    except subprocess.CalledProcessError:
        raise SystemExit(
            f"notices.py: no package has {name}, so its licence is unknown; "
            "build against the distribution's libraries"
        ) from None
    form = "${Package} ${source:Package}=${source:Version}"
    return Origin(*ask_dpkg("--show", "--showformat", form, package).split())


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except FileNotFoundError:
        raise SystemExit(f"notices.py: {path} is missing; reinstall its package") from None


def referenced_licences(notice: str) -> set[str]:
    names = set(re.findall(rf"{COMMON_LICENCES}/([\w.-]*\w)", notice))
    if names & {"LGPL", "LGPL-3"}:
        names.add("GPL-3")  # to which it only adds permissions
    return names


def notices(libraries: Path) -> str:
    origins = {path.name: origin(path.name) for path in sorted(libraries.iterdir())}
    subjects = defaultdict(list)  # of each text, since libraries of one source share theirs
    for name, each in origins.items():
        subjects[read(Path("/usr/share/doc", each.package, "copyright"))].append(name)
    for name in sorted(referenced_licences("\n".join(subjects))):
        subjects[read(COMMON_LICENCES / name)].append(str(COMMON_LICENCES / name))
    preface = PREFACE.format(
        folder=libraries.name,
        contents="\n".join(f"    {name:<40}{each.source}" for name, each in origins.items()),
        system=platform.freedesktop_os_release()["PRETTY_NAME"],
        sources=" ".join(sorted({each.source for each in origins.values()})),
    )
    rule = "#" * 100
    sections = ["\n".join([rule, *names, rule, text]) for text, names in subjects.items()]
    return "\n".join([preface, *sections])


def run_wheel(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "wheel", *arguments], stdout=subprocess.PIPE, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="from auditwheel repair")
    parser.add_argument("folder", type=Path, help="where the finished wheel goes")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        run_wheel("unpack", "--dest", scratch, arguments.wheel)
        [root] = Path(scratch).iterdir()
        [libraries] = root.glob("*.libs")
        [licences] = root.glob("*.dist-info/licenses")
        (licences / "NOTICES").write_text(notices(libraries))
        run_wheel("pack", "--dest-dir", arguments.folder, root)


if __name__ == "__main__":
    main()
