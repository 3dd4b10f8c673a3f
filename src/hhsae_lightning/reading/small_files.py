"""A folder with a file per patient may hold 40,000 small files. Opening each takes far longer than reading it."""

import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from hhsae_lightning.errors import UserError
from hhsae_lightning.reading.cells import fold
from hhsae_lightning.reading.formats import open_text, opener_of, unpacked
from hhsae_lightning.reading.paths import File
from hhsae_lightning.reading.settings import ReadSettings

READ_ALONE = 20  # the first files
SMALL, GLUED = 200_000, 8_000_000  # characters of one file, and of those that are read together

Read = Callable[[File], Iterable[pd.DataFrame]]
Piece = tuple[pd.DataFrame, File, str | np.ndarray]  # rows, the first of their files, and the name of each one's file


def small_text(file: File, settings: ReadSettings, expected: Sequence[str]) -> str | None:
    """The text of a small delimited file whose first line is its header, and else None."""
    if opener_of(file.path) is not open_text or file.partitions or settings.skip or settings.header is False:
        return None
    with suppress(Exception), unpacked(file.path, "rt", settings.encoding) as opened:  # the reader names any damage
        text = opened.read(SMALL).removeprefix("\ufeff")
        names = {fold(name.strip('"')) for name in re.split("[,;|\t]", text.partition("\n")[0])}
        if not opened.read(1) and len(names) > 1 and not names.isdisjoint(map(fold, expected)):
            return text if text.endswith("\n") else text + "\n"
    return None


def read_together(held: list[tuple[File, str]], settings: ReadSettings, read: Read) -> Iterator[Piece]:
    """Files that have the same header, as one. If that fails they are read one by one, to name the file and line."""
    with tempfile.TemporaryDirectory() as folder:

        def read_text(text: str, name: str) -> list[pd.DataFrame]:
            (path := Path(folder, "part")).write_text(text, settings.encoding)
            return list(read(File(path, name)))

        (first, text), bodies = held[0], [text.partition("\n")[2] for _, text in held]
        try:
            batches = read_text(text + "".join(bodies[1:]), first.name)
        except UserError:
            yield from ((rows, file, file.name) for file, text in held for rows in read_text(text, file.name))
            return
    above = np.cumsum([0, *(body.count("\n") for body in bodies)])  # the lines of earlier files
    names = np.array([file.name for file, _ in held], object)
    for rows in batches:
        places = np.searchsorted(above, rows.index - 2, side="right") - 1
        yield rows.set_axis(rows.index - above[places]), first, names[places]


def read_files(files: Iterable[File], settings: ReadSettings, expected: Sequence[str], read: Read) -> Iterator[Piece]:
    """The rows that `read` gives for each file, in order."""
    held: list[tuple[File, str]] = []
    size = 0
    for count, file in enumerate(files):
        text = small_text(file, settings, expected) if count >= READ_ALONE else None
        if held and (text is None or size > GLUED or not text.startswith(held[0][1].partition("\n")[0] + "\n")):
            yield from read_together(held, settings, read)
            held, size = [], 0
        if text is None:
            yield from ((rows, file, file.name) for rows in read(file))
        else:
            held.append((file, text))
            size += len(text)
    if held:
        yield from read_together(held, settings, read)
