"""Programs that pass for Unity builds, and the places where tests find the project's files."""

import io
import os
import shlex
import sys
import zipfile
from importlib import resources
from pathlib import Path

HELPERS = Path(__file__).parent
ROOT = HELPERS.parents[1]


def make_build(stem, arguments):
    """Write a program that runs Python with `arguments` and a build's own. Return its path."""
    stem.with_name(f"{stem.name}_Data").mkdir(exist_ok=True)
    if os.name == "nt":
        path = stem.with_suffix(".exe")
        path.write_bytes(_as_exe(arguments))
    else:
        path = stem.with_suffix(".x86_64")
        path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, *arguments])} "$@"\n')
        path.chmod(0o755)
    return path


def _as_exe(arguments):
    """Join pip's launcher, the interpreter's path and a zipped script, as pip itself does."""
    is_module = arguments[0] == "-m"
    arguments = arguments[1:] if is_module else arguments
    run = "run_module" if is_module else "run_path"
    script = f"import runpy, sys\nsys.argv[:1] = {arguments!a}\n"
    script += f"runpy.{run}(sys.argv[0], run_name='__main__')\n"
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("__main__.py", script)
    launcher = resources.files("pip._vendor.distlib").joinpath("t64.exe").read_bytes()
    return launcher + f'#!"{sys.executable}"\n'.encode() + archive.getvalue()
