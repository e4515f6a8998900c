"""CSV files that grow while a run lasts, and that a user may have open meanwhile."""

import contextlib
import csv
import io
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from mla_gym.errors import warn
from mla_gym.files.writing import store

Row = dict[str, Any]


class Table:
    """A CSV file. A row may bring new columns. While a spreadsheet holds the file, rows wait."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path = path
        self._columns = list(columns)
        self._waiting: list[Row] = []

    def add(self, rows: Iterable[Row]) -> None:
        """Add rows, which `flush` writes."""
        self._waiting += rows

    def flush(self) -> None:
        """Write the rows that wait."""
        columns = list(dict.fromkeys([*self._columns, *(key for r in self._waiting for key in r)]))
        try:
            if columns != self._columns:
                rows = self._stored()
                with self._path.open("wb") as file:
                    file.write(_as_csv(columns, rows, with_header=True))
                self._columns = columns
            with self._path.open("ab") as file:
                file.write(_as_csv(columns, self._waiting, with_header=not file.tell()))
            self._waiting = []
        except PermissionError:
            warn(f"'{self._path}' is open in another program, so its new rows have to wait.")

    def rows(self) -> list[Row]:
        """Return all rows that can be read. Those from the file hold text."""
        try:
            return self._stored() + self._waiting
        except PermissionError:
            return self._waiting

    def keep_if(self, test: Callable[[Row], bool]) -> None:
        """Remove the other rows from the file."""
        rows = self.rows()
        if not all(map(test, rows)):
            store(self._path, _as_csv(self._columns, filter(test, rows), with_header=True))

    def _stored(self) -> list[Row]:
        if not self._path.exists():
            return []
        with self._path.open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))


def read_numbers(path: Path, *columns: str) -> list[tuple[float, ...]]:
    """Return some columns of a table, without any row that lacks one or is still being written."""
    rows = []
    for row in Table(path, columns).rows():
        with contextlib.suppress(KeyError, TypeError, ValueError):
            if None not in row.values():
                rows.append(tuple(float(row[column]) for column in columns))
    return rows


def seconds_trained(folder: Path) -> float:
    """Return the time in a behavior's `progress.csv`, and in those of its resumptions."""
    sittings = [read_numbers(file, "time/time_elapsed") for file in folder.glob("progress*.csv")]
    return sum(rows[-1][0] for rows in sittings if rows)


def _as_csv(columns: Sequence[str], rows: Iterable[Row], with_header: bool) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore")
    if with_header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
