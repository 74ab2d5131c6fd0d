"""Where a part is. As text, a location is the string that findings, journals and JSON use."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Location:
    """A host (`node03`), a GPU (`node03/2`), an adapter (`node03/mlx5_1`), or a part that several hosts share."""

    kind: Literal["host", "gpu", "nic", "switch", "cartridge"]
    # The host to drain for work on this part. A shared part has none.
    host: str = ""
    # A GPU's index. For a shared part without a name: the link index or GPU position that stands for it.
    index: int | None = None
    # An adapter's name, or the site's name for a shared part.
    name: str = ""

    @classmethod
    def parse(cls, place: str) -> "Location":
        """The location of a place in a finding. A rail's name is not a place."""
        host, _, part = place.partition("/")
        if part.isdecimal():
            return cls("gpu", host, int(part))
        return cls("nic", host, name=part) if part else cls("host", host)

    def __str__(self) -> str:
        match self.kind:
            case "host":
                return self.host
            case "gpu":
                return f"{self.host}/{self.index}"
            case "nic":
                return f"{self.host}/{self.name}"
            case "switch":
                return self.name or f"the switch of link {self.index}"
            case "cartridge":
                return self.name or f"the cartridge of GPU {self.index}"
