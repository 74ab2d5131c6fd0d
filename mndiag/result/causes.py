"""Grouping culprits by their cause, so that one cause is one problem."""

from collections.abc import Iterable

from msgspec.structs import replace

from mndiag.inventory.records import Inventory
from mndiag.request.names import fold, host_of
from mndiag.result.records import Culprit

SLOWNESS = ("slow", "sag")


def merge(culprits: Iterable[Culprit], inventory: Inventory | None = None) -> list[Culprit]:
    """One culprit for one part: a GPU that is slow and has a bad link is that link."""
    ranked = sorted(
        culprits, key=lambda each: (each.finding.code in SLOWNESS, each.finding.severity != "error", not each.certain)
    )
    kept: list[Culprit] = []
    for culprit in ranked:
        for place, earlier in enumerate(kept):
            if earlier.where == culprit.where and (
                earlier.kind == culprit.kind != "link" or {earlier.kind, culprit.kind} == {"gpu", "link"}
            ):
                severity = "error" if culprit.finding.severity == "error" else earlier.finding.severity
                message = f"{earlier.finding.message} {culprit.finding.message}"
                said = replace(earlier.finding, severity=severity, message=message)
                kept[place] = replace(
                    earlier, finding=said, began_s=culprit.began_s if earlier.began_s is None else earlier.began_s
                )
                break
        else:
            kept.append(culprit)
    return sorted(kept, key=lambda each: (each.finding.severity != "error", not each.certain))


def hosts_to_drain(culprits: list[Culprit]) -> tuple[str, str]:
    """Those with a part to pull, and those that are only under suspicion."""
    local = [each for each in culprits if each.kind in ("gpu", "host", "link", "pair")]
    sure = {host_of(place) for each in local if each.certain and each.kind != "pair" for place in each.where}
    maybe = {host_of(place) for each in local for place in each.where} - sure
    return fold(sure) if sure else "", fold(maybe) if maybe else ""
