"""Moving steps between tables and files: our own, DreamerV2's, DrQ-v2's, DreamerV3's and Minari's.

A `Survey` finds the files and tells their formats, and each format's module cuts them into parts.
An `Importer` appends those to a table. An `Exporter` goes the other way.
"""

import logging
import os
from collections.abc import Collection, Iterable

from replayd._formats.importer import Importer, Tally
from replayd._formats.survey import Survey
from replayd._table import Table

_log = logging.getLogger("replayd")


def import_files(
    table: Table, paths: Iterable[str | os.PathLike[str]], *, without: Collection[str] = ()
) -> Tally:
    """Does as `replayctl import`, and returns when the steps are durable.

    A file that cannot be used is skipped, with a warning to the logger "replayd".
    """
    survey = Survey(paths, without=without, on_skip=lambda why: _log.warning("skipping %s", why))
    with Importer(table, survey) as importer:
        for part in survey.parts:
            importer.add(part)
    return importer.durable
