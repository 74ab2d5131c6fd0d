"""Keeping what a process never uses out of its start-up, which every GPU's rank pays for at every launch."""

import sys

try:
    # hashlib's own, without the OpenSSL that hashlib also loads.
    from _blake2 import blake2b
except ImportError:
    from hashlib import blake2b


def digest(text: str, size: int = 8) -> int:
    """A number of `size` bytes, the same in every process."""
    return int.from_bytes(blake2b(text.encode(), digest_size=size).digest(), "big")


def import_without(module: str, optional: str) -> None:
    """Import a module as if an optional dependency of it were not installed. Others can still import that."""
    if optional not in sys.modules:
        sys.modules[optional] = None  # type: ignore[assignment]
        try:
            __import__(module)
        finally:
            del sys.modules[optional]
