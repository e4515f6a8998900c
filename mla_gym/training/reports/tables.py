"""CSV files that grow while a run lasts, and that a user may open or save meanwhile."""

import contextlib
import csv
import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mla_gym.errors import warn
from mla_gym.files.writing import set_aside, store_new

Row = dict[str, Any]


class Table:
    """A CSV file whose first column counts steps. A row may bring new columns.

    While a spreadsheet holds the file, rows wait. If one has saved it in a form of its own, that
    file is set aside, and the table goes on with those of its rows that can be read.

    Args:
        path: The file.
        columns: Its first columns.
        last_step: The rows that the file has from after this step are dropped.
    """

    def __init__(self, path: Path, columns: Sequence[str], last_step: float = math.inf) -> None:
        self._path = path
        self._columns = list(columns)
        self._last_step = last_step
        self._waiting: list[Row] = []
        self._size: int | None = None  # that of the file as it was last written here

    def add(self, rows: Iterable[Row]) -> None:
        """Add rows, which `flush` writes."""
        self._waiting += rows

    def flush(self) -> None:
        """Write the rows that wait."""
        columns = list(dict.fromkeys([*self._columns, *(key for r in self._waiting for key in r)]))
        try:
            with self._path.open("ab") as file:
                is_as_left = file.tell() == self._size
            if not is_as_left or columns != self._columns:
                self._rewrite(columns)
            with self._path.open("ab") as file:
                file.write(_as_csv(columns, self._waiting, with_header=False))
                self._size = file.tell()
            self._waiting = []
        except PermissionError:
            warn(f"'{self._path}' is open in another program, so its new rows have to wait.")

    def numbers(self, *columns: str) -> list[tuple[float, ...]]:
        """Return some columns of all rows that can be read."""
        stored = [row for row in _read_rows(self._path) if self._keeps(row)]
        return _numbers_in([*stored, *self._waiting], columns)

    def _rewrite(self, columns: list[str]) -> None:
        """Write the file anew with some columns. Nothing that another program wrote is lost."""
        data = self._path.read_bytes()
        rows = [row for row in _read_rows(self._path) if self._is_whole(row)]
        whole_lines = data[: data.rfind(b"\n") + 1]  # a kill may have cut off the last
        is_ours = not data or _as_csv(self._columns, rows, with_header=True).startswith(whole_lines)
        if not is_ours or (data and not whole_lines):
            kept = set_aside(self._path)
            warn(f"'{self._path}' is not as the run wrote it. That file is kept as '{kept.name}'.")
        content = _as_csv(columns, filter(self._keeps, rows), with_header=True)
        if content != data or not self._path.exists():
            store_new(self._path, content)
        self._columns = columns
        self._last_step = math.inf

    def _is_whole(self, row: Row) -> bool:
        return None not in row.values() and row.get(self._columns[0], "").isdecimal()

    def _keeps(self, row: Row) -> bool:
        return self._is_whole(row) and int(row[self._columns[0]]) <= self._last_step


def read_numbers(path: Path, *columns: str) -> list[tuple[float, ...]]:
    """Return some columns of a table, without any row that lacks one or is still being written."""
    rows = _read_rows(path)
    numbers = _numbers_in(rows, columns)
    if len(rows) > 1 and not numbers:
        warn(f"'{path}' is not as its run wrote it, so it is passed over.")
    return numbers


def seconds_trained(folder: Path) -> float:
    """Return the time in a behavior's `progress.csv`, and in those of its resumptions."""
    tables = [read_numbers(file, "time/time_elapsed") for file in folder.glob("progress*.csv")]
    return sum(rows[-1][0] for rows in tables if rows)


def _read_rows(path: Path) -> list[Row]:
    """Return the rows of a file as text, as far as it is a table."""
    rows: list[Row] = []
    with (
        contextlib.suppress(FileNotFoundError, PermissionError, csv.Error),
        path.open(newline="", encoding="utf-8-sig", errors="replace") as file,
    ):
        rows.extend(csv.DictReader(file))
    return rows


def _numbers_in(rows: Iterable[Row], columns: Sequence[str]) -> list[tuple[float, ...]]:
    numbers = []
    for row in rows:
        with contextlib.suppress(KeyError, TypeError, ValueError):
            if None not in row.values():
                numbers.append(tuple(float(row[column]) for column in columns))
    return numbers


def _as_csv(columns: Sequence[str], rows: Iterable[Row], with_header: bool) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore")
    if with_header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
