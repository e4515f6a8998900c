"""Printing. Names from games and files stay plain text: no markup, and no control characters."""

import contextlib
import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box, progress
from rich.console import Console, JustifyMethod
from rich.table import Column, Table
from rich.text import Text

stdout = Console(soft_wrap=True)
stderr = Console(stderr=True, soft_wrap=True)


def plain(value: object, style: str = "") -> Text:
    """Return a value as text that a terminal shows and does not obey."""
    escaped = re.sub(
        r"[^\n -~]", lambda c: c[0] if c[0].isprintable() else ascii(c[0])[1:-1], str(value)
    )
    return Text(escaped, style)


def say(value: object = "", style: str = "") -> None:
    """Print a result, on stdout."""
    stdout.print(plain(value, style))


def note(value: object, style: str = "") -> None:
    """Print a note, on stderr, where it cannot spoil `--json`."""
    with contextlib.suppress(OSError):  # the terminal may be gone, while a run is being saved
        stderr.print(plain(value, style))


def note_items(items: Sequence[str]) -> None:
    """Print a note that is a list. In a terminal, it wraps between its items."""
    first, *rest = (plain(item) for item in items)
    lines = [first]
    for item in rest:
        if is_watched() and lines[-1].cell_len + item.cell_len + 3 > stderr.width:
            lines[-1].append(",")
            lines.append(Text("  ") + item)
        else:
            lines[-1].append(", ").append(item)
    note("\n".join(line.plain for line in lines))


def paragraph(text: str) -> str:
    """Return a long message with its lines broken between words, if a terminal is to show it."""
    if not is_watched():
        return text
    return textwrap.fill(text, stderr.width, subsequent_indent="  ", break_on_hyphens=False)


def is_watched() -> bool:
    """Tell whether notes go to a terminal, where a progress bar can be seen."""
    return stderr.is_terminal


def say_json(value: Any) -> None:
    """Print a result as JSON."""
    print(json.dumps(value, indent=2))


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. Empty headings make it a list of facts."""
    table = Table(box=box.SIMPLE_HEAD if any(headings) else None, show_header=any(headings))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    stdout.print(table, soft_wrap=False)


def say_rows(rows: Sequence[Mapping[str, object]]) -> None:
    """Print a table from rows by their headings, without empty columns. Only the first wraps."""
    cells = [{key: plain(value) for key, value in row.items() if value != ""} for row in rows]
    in_order = dict.fromkeys(key for row in rows for key in row)
    headings = [key for key in in_order if any(key in row for row in cells)]
    table = Table(box=box.SIMPLE_HEAD, collapse_padding=True, pad_edge=False)
    for place, heading in enumerate(headings):
        justify: JustifyMethod = "right" if place else "left"
        table.add_column(plain(heading), justify=justify, overflow="fold", no_wrap=place > 0)
    for row in cells:
        table.add_row(*map(row.get, headings))
    stdout.print(table, soft_wrap=False)


def progress_bar(pace: progress.ProgressColumn | None = None) -> progress.Progress:
    """Return a progress bar on stderr. A task may have a `detail`, which follows its count."""
    return progress.Progress(
        progress.TextColumn(
            "{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=16)
        ),
        progress.BarColumn(bar_width=None, table_column=Column(ratio=1)),
        progress.MofNCompleteColumn(table_column=Column(no_wrap=True)),
        _Detail(Column(no_wrap=True)),
        pace or progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=stderr,
        refresh_per_second=4,
        disable=not is_watched(),
        expand=True,
    )


class _Detail(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return plain(task.fields.get("detail", ""))
