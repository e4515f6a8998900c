"""The order in which Unity sorts sensors: by name, in Mono's invariant culture."""

import unicodedata

_SIGNS = ' !"#$%&()*,./:;?@[\\]^_`{|}~+<=>'  # in order, and ahead of the digits and the letters
_IGNORED = "'-"


def sort_key(name: str) -> list[int]:
    """Return a key for a stable sort of sensors that Unity has already sorted once.

    Names that differ only in accents, case or hyphens get equal keys, and so keep Unity's order.
    """
    bases = [unicodedata.normalize("NFD", each)[0] for each in name if each not in _IGNORED]
    return [_SIGNS.index(base) if base in _SIGNS else ord(base.lower()[0]) for base in bases]
