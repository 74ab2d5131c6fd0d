"""What is known of each kind of GPU, by PCI device ID."""

from typing import NamedTuple


class Sku(NamedTuple):
    name: str
    links: int
    # All links together, in one direction.
    link_gb_per_s: float

    @property
    def floor_gb_per_s(self) -> float:
        """For acceptance. Published one-way rates are 80 to 92% of the links', so no healthy rack is near it."""
        return self.link_gb_per_s * 2 / 3


ELIGIBLE = ("2941", "31c2")
SKUS = {
    "2941": Sku("GB200", 18, 900),
    "31c2": Sku("GB300", 18, 900),
    "31a1": Sku("GB300 Max-Q", 18, 900),
    "2901": Sku("B200", 18, 900),
    "2909": Sku("B200", 18, 900),
    "3182": Sku("B300", 18, 900),
    "2330": Sku("H100 SXM", 18, 450),
    "2335": Sku("H200 SXM", 18, 450),
    "20b0": Sku("A100 SXM", 12, 300),
    "20b2": Sku("A100 SXM", 12, 300),
}

# These sit in racks and must join a fabric. The others sit in HGX servers, whose NVLink ends at the host.
RACK_SKUS = ("2941", "31c2", "31a1")
HGX_SKUS = tuple(sku for sku in SKUS if sku not in RACK_SKUS)


def option_name(sku: str) -> str:
    """What --allow-sku calls a PCI device ID: `h100` for 2330."""
    return SKUS[sku].name.split()[0].lower() if sku in SKUS else sku


SKUS_BY_NAME = {name: tuple(sku for sku in SKUS if option_name(sku) == name) for name in map(option_name, SKUS)}


def sku_name(sku: str | None) -> str:
    return f"{sku} ({SKUS[sku].name})" if sku in SKUS else sku or "unknown"
