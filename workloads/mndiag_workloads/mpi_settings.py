"""The few Open MPI settings of a site that mndiag keeps: its choice of interfaces, and its TCP ports.

Open MPI itself reads none of the site's settings during a launch, because too many of them can break it.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

# "btl" is the traffic between ranks. "oob" is the traffic between mpirun and its daemons.
RANK_INCLUDE, RANK_EXCLUDE = "btl_tcp_if_include", "btl_tcp_if_exclude"
DAEMON_INCLUDE, DAEMON_EXCLUDE = "oob_tcp_if_include", "oob_tcp_if_exclude"
_FIRST_RANK_PORT, _RANK_PORT_COUNT = "btl_tcp_port_min_v4", "btl_tcp_port_range_v4"
_DAEMON_PORTS = "oob_tcp_dynamic_ipv4_ports"
PORT_SETTINGS = (_FIRST_RANK_PORT, _RANK_PORT_COUNT, _DAEMON_PORTS)

_INTERFACES = r"\w[\w.:/-]*(,\w[\w.:/-]*)*"
_PORT_RANGE = r"[1-9]\d{0,4}(-[1-9]\d{0,4})?"
_VALID = {
    RANK_INCLUDE: _INTERFACES,
    RANK_EXCLUDE: _INTERFACES,
    DAEMON_INCLUDE: _INTERFACES,
    DAEMON_EXCLUDE: _INTERFACES,
    _FIRST_RANK_PORT: r"[1-9]\d{0,4}",
    _RANK_PORT_COUNT: r"[1-9]\d{0,4}",
    _DAEMON_PORTS: rf"{_PORT_RANGE}(,{_PORT_RANGE})*",
}
_SYNONYMS = {
    "prte_if_include": DAEMON_INCLUDE,
    "prte_if_exclude": DAEMON_EXCLUDE,
    "oob_tcp_static_ipv4_ports": _DAEMON_PORTS,
    "prte_dynamic_ipv4_ports": _DAEMON_PORTS,
    "prte_static_ipv4_ports": _DAEMON_PORTS,
}
# Variables that name more files of settings, the weakest first.
_FILE_VARIABLES = (
    "mca_param_files",
    "mca_base_param_files",
    "mca_base_param_file_prefix",
    "mca_base_envar_file_prefix",
)
# `NAME = VALUE`, or `--mca NAME VALUE` as in a tune file.
_LINE = re.compile(r"^[ \t]*(\w+)[ \t]*=(.*)|--?mca[ \t]+(\w+)[ \t]+(\S+)", re.MULTILINE)
_LAST_PORT = 65535


def _read_file(path: Path) -> list[tuple[str, str]]:
    try:
        text = path.read_text(errors="replace") if path.is_file() else ""
    except OSError:
        return []
    return [(each[1] or each[3], each[2] or each[4] or "") for each in _LINE.finditer(re.sub("#.*", "", text))]


def read_site_settings(prefix: Path) -> dict[str, str]:
    """Read this host's files and variables, with Open MPI's precedence. `prefix` is where Open MPI is installed."""
    # A firewall's ports hold for every MPI on the host, so the distribution's files count for the wheel too.
    system = [*sorted(Path("/etc").glob("openmpi*")), Path("/etc/prte"), prefix / "etc"]
    system += [Path(os.environ[name]) for name in ("OPAL_SYSCONFDIR", "PRTE_SYSCONFDIR") if name in os.environ]
    home = Path(os.path.expanduser("~"))
    files = [folder / name for folder in system for name in ("openmpi-mca-params.conf", "prte-mca-params.conf")]
    files += [home / ".openmpi/mca-params.conf", home / ".prte/mca-params.conf"]
    for variable in _FILE_VARIABLES:
        names = re.findall("[^,:]+", os.environ.get(f"OMPI_MCA_{variable}", ""))
        files += [prefix / "share/openmpi/amca-param-sets" / name for name in reversed(names)]

    found = [pair for path in files for pair in _read_file(path)]
    for family in ("OMPI_MCA_", "PRTE_MCA_"):
        found += [(name.removeprefix(family), value) for name, value in os.environ.items() if name.startswith(family)]
    found += [pair for folder in system for pair in _read_file(folder / "openmpi-mca-params-override.conf")]

    settings = {_SYNONYMS.get(name, name): re.sub(r"[\s\"']", "", value) for name, value in found}
    return {
        name: value
        for name, value in settings.items()
        if name in _VALID and re.fullmatch(_VALID[name], value, re.ASCII)
    }


def rank_ports(settings: Mapping[str, str]) -> range:
    """The ports that a rank tries to listen on, in order."""
    first = int(settings.get(_FIRST_RANK_PORT, 1024))
    return range(first, min(first + int(settings.get(_RANK_PORT_COUNT, _LAST_PORT)), _LAST_PORT + 1))


def daemon_ports(settings: Mapping[str, str]) -> list[int]:
    """The ports that mpirun tries to listen on, in order. Port 0 is any."""
    ports: list[int] = []
    for part in settings.get(_DAEMON_PORTS, "0").split(","):
        first, _, last = part.partition("-")
        ports += range(int(first), min(int(last or first), _LAST_PORT) + 1)
    return ports
