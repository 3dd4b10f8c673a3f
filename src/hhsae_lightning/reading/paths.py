"""A path -> the files that make up one table: a file, a folder, a pattern, or a zip archive."""

import glob
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple
from urllib.parse import unquote

from hhsae_lightning.errors import UserError

NO_PART = re.compile(r"[._]|(readme|licen[cs]e)\b", re.IGNORECASE)  # such as _SUCCESS, .crc files and __MACOSX


class File(NamedTuple):
    path: Path
    name: str  # within its folder or archive; "" for a table of one file

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive-style folders stand for, as in `year=2024/part-0.parquet`."""
        pairs = (folder.split("=", 1) for folder in PurePath(self.name).parts[:-1] if "=" in folder)
        return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def in_order(names: Iterable[str], where: Path) -> list[str]:
    """The names that are parts, with part-2 before part-10."""
    parts = [
        name for name in names if not any(NO_PART.match(step) and "=" not in step for step in PurePath(name).parts)
    ]
    if not parts:
        raise UserError(f"There is no file in {where}. Check the path; a relative one starts from {Path.cwd()}.")
    return sorted(parts, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def find_files(path: Path) -> list[File]:
    if path.is_file():
        return [File(path, "")]
    if path.is_dir():
        if (path / "_delta_log").is_dir():
            raise UserError(f"{path} is a Delta table, whose folder also holds deleted rows. Export it to Parquet.")
        root, found = path, list(path.rglob("*"))
    elif re.search(r"[*?\[]", str(path)):
        root = next(folder for folder in path.parents if folder.is_dir())
        pattern = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)
        found = [inner for name in pattern for inner in (root / name, *(root / name).rglob("*"))]
    else:
        raise UserError(f"There is no file at {path}. Check the path; a relative one starts from {Path.cwd()}.")
    names = {file.relative_to(root).as_posix() for file in found if file.is_file()}
    return [File(root / name, name) for name in in_order(names, path)]


def each_file(path: Path) -> Iterator[File]:
    """An archive's members are unpacked one at a time, and each lasts until the next is asked for."""
    for file in find_files(path):
        if file.path.suffix.lower() != ".zip":
            yield file
            continue
        with zipfile.ZipFile(file.path) as archive:
            members = in_order((info.filename for info in archive.infolist() if not info.is_dir()), file.path)
            for member in members:
                with tempfile.TemporaryDirectory() as folder:
                    name = f"{file.name}/{member}".lstrip("/") if len(members) > 1 else file.name
                    yield File(Path(archive.extract(member, folder)), name)
