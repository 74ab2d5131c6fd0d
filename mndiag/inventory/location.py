"""Where a part is. As text, a location is the string that findings, journals and JSON use."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Location:
    """A host (`node03`), a GPU (`node03/2`), or a part that several hosts share."""

    kind: Literal["host", "gpu", "switch", "cartridge"]
    # The host to drain for work on this part. A shared part has none.
    host: str = ""
    # A GPU's index. For a shared part without a name: the link index or GPU position that stands for it.
    index: int | None = None
    # The site's name for a shared part.
    name: str = ""

    @classmethod
    def parse(cls, place: str) -> "Location":
        """The location of a place in a finding. A part of a host that is not a GPU is located at its host."""
        host, _, index = place.partition("/")
        return cls("gpu", host, int(index)) if index.isdecimal() else cls("host", host)

    def __str__(self) -> str:
        match self.kind:
            case "host":
                return self.host
            case "gpu":
                return f"{self.host}/{self.index}"
            case "switch":
                return self.name or f"the switch of link {self.index}"
            case "cartridge":
                return self.name or f"the cartridge of GPU {self.index}"
