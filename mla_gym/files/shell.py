"""Commands for the user to paste into a shell."""

import os
import re
import shlex
import subprocess


def command_line(*words: object) -> str:
    """Return an `mla-gym` command, quoted for this system's shell."""
    parts = ["mla-gym", *map(str, words)]
    return " ".join(map(quoted_for_cmd, parts)) if os.name == "nt" else shlex.join(parts)


def quoted_for_cmd(word: str) -> str:
    """Quote a word for Windows' shells, which also split at signs such as & and |."""
    if re.fullmatch(r"[\w./\\:=+-]+", word):
        return word
    # Only a word with a space gets its quotes, so one is added, and taken out again.
    return '"' + subprocess.list2cmdline([f" {word}"])[2:]
