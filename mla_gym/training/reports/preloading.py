"""The slow imports that only the end of a run needs, done while the game plays."""

import functools
import importlib
import threading

_MODULES = ("matplotlib.figure", "scipy.special")  # for the charts, and the scores' intervals


@functools.cache
def preload() -> None:
    """Import them on a thread, so that neither the start of a run nor its end waits for them."""

    def import_all() -> None:
        for name in _MODULES:
            importlib.import_module(name)

    threading.Thread(target=import_all).start()
