"""What NVML showed before and after the run. Lifetime counts mean little; the change is the evidence."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mndiag.findings import Finding, counted, finding, halts
from mndiag.inventory.records import Gpu, Inventory
from mndiag.inventory.skus import SKUS
from mndiag.journal.history import History
from mndiag.journal.soak import SoakLog
from mndiag.request.names import fold, host_of, listed
from mndiag.result.records import Culprit
from mndiag_workloads.host_report import DEGRADING, Health, error_totals

_WORST_HEALTHY_BER = 1e-12
_SLOWDOWNS = {
    0x8: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
# Raised where the fault is. The others also reach GPUs that only touched a faulty peer.
_ORIGIN_XIDS = {48: "ECC", 95: "ECC", 79: "off the bus", **dict.fromkeys((74, *range(144, 151)), "NVLink")}


class Reading(NamedTuple):
    gpu: Gpu
    before: Health
    after: Health
    # When, in a soak, its link errors began to climb, and each slowdown began.
    errors_began_s: float | None = None
    slowdowns_began_s: Mapping[int, float] = {}


class _BadLink(NamedTuple):
    gpu: str
    number: int | None
    code: str
    words: str
    began_s: float | None = None


def _since(began_s: float | None) -> str:
    if began_s is None:
        return ""
    return f", from about {began_s:.4g} s into the soak" if began_s else ", from the start of the soak"


def _reading(gpu: Gpu, after: Health, soak: SoakLog) -> Reading:
    before = gpu.report.health
    usual = error_totals(before.links)[0]
    errors_began_s = soak.began_s(gpu.id, lambda vitals: _rise(usual, vitals.link_errors))

    def slowed_at(bit: int) -> float | None:
        return soak.began_s(gpu.id, lambda vitals: (vitals.throttle_reasons or 0) & bit)

    slowdowns = {bit: began_s for bit in _SLOWDOWNS if (began_s := slowed_at(bit)) is not None}
    return Reading(gpu, before, after, errors_began_s, slowdowns)


def _rise(before: int | None, after: int | None) -> int:
    return max(after - before, 0) if before is not None and after is not None else 0


def _risen_counters(reading: Reading) -> dict[int, dict[str, int]]:
    before = {link.index: link.counters for link in reading.before.links}
    rises = {
        link.index: {
            name: rise
            for name, count in link.counters.items()
            if (rise := _rise(before.get(link.index, {}).get(name), count))
        }
        for link in reading.after.links
    }
    return {index: risen for index, risen in rises.items() if risen}


def _down_links(reading: Reading, most_among_siblings: int) -> Iterator[_BadLink]:
    """Counted against the SKU and the siblings: some GPUs have link slots that nothing is wired to."""
    gpu, sku = reading.gpu.id, reading.gpu.report.sku
    expected = SKUS[sku].links if sku in SKUS else most_among_siblings
    down: dict[int | None, str] = {}
    for health, words in ((reading.before, "is down"), (reading.after, "went down during the run")):
        if health.links and (working := sum(link.active is not False for link in health.links)) < expected:
            inactive: list[int | None] = [
                link.index for link in health.links if link.active is False and link.index < expected
            ]
            for index in inactive or [None]:
                down.setdefault(index, f"{words} ({working} of {expected} links work)")
    return (_BadLink(gpu, index, "link-down", words) for index, words in down.items())


def _degrading_links(reading: Reading) -> Iterator[_BadLink]:
    rises = _risen_counters(reading)
    for link in reading.after.links:
        risen = rises.get(link.index, {})
        signs = [f"{name} rose by {risen[name]:,}" for name in DEGRADING if name in risen]
        if (link.effective_ber or 0) > _WORST_HEALTHY_BER:
            signs.append(f"its effective bit error rate is {link.effective_ber:.0e}")
        if signs:
            words = f"is degrading{_since(reading.errors_began_s)}: {', '.join(signs)}"
            yield _BadLink(reading.gpu.id, link.index, "link-degrading", words, reading.errors_began_s)


def _link_culprits(readings: list[Reading]) -> Iterator[Culprit]:
    most = max((sum(bool(link.active) for link in each.before.links) for each in readings), default=0)
    by_index: dict[int | None, dict[str, _BadLink]] = defaultdict(dict)
    for reading in readings:
        for bad in (*_down_links(reading, most), *_degrading_links(reading)):
            by_index[bad.number].setdefault(bad.gpu, bad)
    for index, gpus in by_index.items():
        name = "A link" if index is None else f"Link {index}"
        if len(gpus) > max(len(readings) // 2, 4):
            hosts = tuple(dict.fromkeys(map(host_of, gpus)))
            message = f"{name} is down or degrading on {len(gpus)} of {len(readings)} GPUs, which points to a switch."
            remedy = "Check the switch trays and the fabric manager's log before any GPU."
            yield Culprit("fabric", hosts, True, finding(next(iter(gpus.values())).code, message, hosts, remedy), index)
        else:
            for bad in gpus.values():
                yield Culprit(
                    "link",
                    (bad.gpu,),
                    True,
                    finding(bad.code, f"{name} of {bad.gpu} {bad.words}.", [bad.gpu]),
                    index,
                    began_s=bad.began_s,
                )


def _gpu_findings(reading: Reading) -> Iterator[Finding]:
    gpu, before, after = reading.gpu.id, reading.before, reading.after
    memory = [
        f"{what} rose by {rise:,}"
        for what, rise in (
            ("uncorrected ECC errors", _rise(before.ecc_uncorrected, after.ecc_uncorrected)),
            ("remapped rows", _rise(before.remapped_rows, after.remapped_rows)),
        )
        if rise
    ]
    memory += ["a row remapping awaits a reset"] * bool(after.remap_pending) + ["a row remapping has failed"] * bool(
        after.remap_failed
    )
    if memory:
        yield finding("memory-errors", f"{gpu}: {', '.join(memory)}.", [gpu])
    slowdowns = [
        words
        if (before.throttle_reasons or 0) & bit
        else words + (_since(reading.slowdowns_began_s.get(bit)) or ", which began during the run")
        for bit, words in _SLOWDOWNS.items()
        if ((before.throttle_reasons or 0) | (after.throttle_reasons or 0)) & bit or bit in reading.slowdowns_began_s
    ]
    if slowdowns:
        yield finding("throttled", f"{gpu} is held back by {'; '.join(slowdowns)}.", [gpu])


def _xid_findings(readings: list[Reading], convicted: set[str]) -> Iterator[Finding]:
    raised = {each.gpu.id: sorted(set(each.after.xids)) for each in readings if each.after.xids}
    origins = {gpu for gpu, xids in raised.items() if gpu in convicted or not _ORIGIN_XIDS.keys().isdisjoint(xids)}
    bystanders = [gpu for gpu in raised if gpu not in origins] if origins or convicted else []
    for gpu, xids in raised.items():
        if gpu not in bystanders:
            named = listed(f"{xid} ({_ORIGIN_XIDS[xid]})" if xid in _ORIGIN_XIDS else xid for xid in xids)
            yield finding(
                "xid", f"{gpu} raised Xid {named}{', as the origin of a fault' if gpu in origins else ''}.", [gpu]
            )
    if bystanders:
        named = listed(sorted({xid for gpu in bystanders for xid in raised[gpu]}))
        yield finding(
            "bystanders", f"{listed(bystanders)} raised Xid {named} as bystanders of another GPU's fault.", bystanders
        )


def read_health(history: History, inventory: Inventory, convicted: set[str]) -> tuple[list[Culprit], list[Finding]]:
    """`convicted` are the GPUs that the transfers have already shown to be at fault."""
    later = Inventory(history.request, history.after).gpus
    readings, culprits = [], []
    for gpu in inventory.active:
        now = later.get(gpu.id, gpu).report
        if now.lost is not None:
            message = f"{gpu.id} fell off the bus during the run: {now.lost}."
            culprits.append(Culprit("gpu", (gpu.id,), True, finding("gpu-lost", message, [gpu.id])))
        else:
            readings.append(_reading(gpu, now.health, history.soak))
    culprits += _link_culprits(readings)
    findings = [each for reading in readings for each in _gpu_findings(reading)]
    findings += _xid_findings(readings, convicted)
    unread = [host for host in inventory.active_hosts if host not in history.after or history.after[host].error]
    if unread and history.launches and history.ended and not halts(history.findings):
        message = f"{fold(unread)}: NVML did not answer after the run, so what changed there is unknown."
        findings.append(finding("unknown", message, unread, "See whether nvidia-smi hangs there too."))
    named = {(culprit.where[0], culprit.link) for culprit in culprits}
    corrected = {
        f"link {index} of {reading.gpu.id} ("
        + ", ".join(f"{name} +{rise:,}" for name, rise in risen.items())
        + ")": reading.gpu.id
        for reading in readings
        for index, risen in _risen_counters(reading).items()
        if (reading.gpu.id, index) not in named and risen.keys().isdisjoint(DEGRADING)
    }
    if corrected:
        message = f"Corrected errors rose on {counted(len(corrected), 'link')}: {listed(corrected, 3)}."
        findings.append(finding("symbol-errors", message, dict.fromkeys(corrected.values())))
    return culprits, findings
