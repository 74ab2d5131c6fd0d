"""Random faulty racks, and what a right diagnosis of each is. Nothing here consults the judge."""

import json
import random
from typing import Any, NamedTuple

import msgspec

from benchmarks.tabletop import make_request
from mndiag.request.names import host_of
from mndiag.request.records import Request
from mndiag_workloads.simulation.scenario import Fault, Scenario

KINDS = (
    "dead_gpu", "flaky", "bad_pair", "corrupt", "hang", "crash", "slow_gpu", "link_down", "noisy_link", "imex_down",
    "lost_gpu",
)  # fmt: skip
_CULPRIT_KINDS = {"imex_down": "host", "bad_pair": "pair", "link_down": "link", "noisy_link": "link"}
_MODES = {"sampled": (), "matrix": ("targetNumPairs=-1",), "pairs": ("gpuPairs=all",)}

Blame = tuple[str, tuple[str, ...], int | None]


class Case(NamedTuple):
    hosts: int
    mode: str
    scenario: Scenario

    def request(self) -> Request:
        return make_request(self.hosts, *_MODES[self.mode], seed=self.scenario.seed)

    def arguments(self) -> list[str]:
        items = [word for item in _MODES[self.mode] for word in ("-p", f"bandwidth.{item}")]
        return ["--seed", str(self.scenario.seed), *items]

    def as_toml(self) -> str:
        lines = [f'hosts = "node[01-{self.hosts:02}]"', f"seed = {self.scenario.seed}"]
        for fault in self.scenario.faults:
            table = msgspec.to_builtins(fault) | {"at": fault.at[0]}
            lines += ["[[fault]]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
        return "\n".join(lines) + "\n"


def blame(fault: Fault) -> Blame:
    kind = _CULPRIT_KINDS.get(fault.kind, "gpu")
    return kind, tuple(sorted(filter(None, (*fault.at, fault.peer)))), fault.link if kind == "link" else None


def blamed(culprits: list[dict[str, Any]]) -> dict[Blame, bool]:
    """From a result's JSON: each culprit, and whether it is certain."""
    return {(each["kind"], tuple(each["where"]), each["link"]): each["certain"] for each in culprits}


def healthy_case(dice: random.Random) -> Case:
    hosts = dice.randint(2, 18)
    # Up to 16 GPUs the default is the full matrix.
    mode = dice.choice(list(_MODES))
    return Case(hosts, "matrix" if mode == "sampled" and hosts <= 4 else mode, Scenario(seed=dice.randrange(10**9)))


def _fault(kind: str, hosts: int, dice: random.Random) -> Fault:
    gpu, peer = dice.sample([f"node{host:02}/{index}" for host in range(1, hosts + 1) for index in range(4)], 2)
    extras: dict[str, dict[str, Any]] = {
        "dead_gpu": {"bystanders": dice.choice((0, 0, 2, 5))},
        "flaky": {"probability": round(dice.uniform(0.3, 0.9), 2)},
        "bad_pair": {"peer": peer},
        "slow_gpu": {"factor": dice.choice((0.944, round(dice.uniform(0.3, 0.95), 3)))},
        "link_down": {"link": dice.randrange(18)},
        "noisy_link": {"link": dice.randrange(18)},
    }
    return Fault(kind, (host_of(gpu) if kind == "imex_down" else gpu,), **extras.get(kind, {}))


def _can_show(kind: str, mode: str) -> bool:
    """A sample rarely holds a given pair and gives a flaky GPU four tries; 1 MiB copies show no speed."""
    return (kind, mode) not in {("bad_pair", "sampled"), ("flaky", "sampled"), ("slow_gpu", "pairs")}


def faulty_case(dice: random.Random) -> Case:
    case = healthy_case(dice)
    kinds = dice.choices([kind for kind in KINDS if _can_show(kind, case.mode)], k=dice.randint(1, 3))
    faults = tuple(_fault(kind, case.hosts, dice) for kind in kinds)
    return case._replace(scenario=Scenario(seed=case.scenario.seed, faults=faults))


def is_decidable(case: Case) -> bool:
    """No two faults share a part, none hides another, and enough healthy partners are left as witnesses."""
    faults = case.scenario.faults
    parts = [part for fault in faults for part in blame(fault)[1]]
    cut_off = {fault.at[0] for fault in faults if fault.kind == "imex_down"}
    hidden = any(host_of(part) in cut_off for part in parts if "/" in part)
    witnesses = case.hosts - len(cut_off)
    return len(set(parts)) == len(parts) and not hidden and witnesses >= 2


def is_healthy(accused: Blame, case: Case) -> bool:
    """Whether no planted fault is in, or is, the accused part."""
    kind, where, _ = accused
    planted = set(map(blame, case.scenario.faults))
    return accused not in planted and not (kind == "gpu" and any(each[1] == where for each in planted))
