"""One line of the selftest's report."""

from typing import Literal

import msgspec


class Check(msgspec.Struct, frozen=True):
    name: str
    status: Literal["Pass", "Fail", "Skip"]
    detail: str = ""
    gb_per_s: float | None = None
    # Set when the selftest cannot go on: the code of the finding to make of it.
    refusal: str | None = None
    # Set on the first check: the GPU that was chosen.
    uuid: str | None = None
