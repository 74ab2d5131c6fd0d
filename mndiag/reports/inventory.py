"""Summarise the hosts. Hosts that are alike share a line, and each rack of a multi-rack run has one."""

import os
from collections import Counter
from typing import NamedTuple

from mndiag.findings import Exit, counted
from mndiag.inventory.grouping import grouped
from mndiag.inventory.skus import sku_name
from mndiag.reports import dcgmi
from mndiag.request.names import cuda_name, fold
from mndiag.result.records import DomainResult, GpuResult, HostResult, Result

_MOST_DOMAINS_UNFOLDED = 32
_MOST_TROUBLED_DOMAINS = 12
_LONGEST_RANGE = 60


class AlikeHosts(NamedTuple):
    host_range: str
    # Their GPUs and software, and then their NVLink domains if they have any.
    details: list[str]


def _summary(host: HostResult, gpus: list[GpuResult]) -> tuple[str, str]:
    kinds = ", ".join(f"{count} x {sku_name(sku)}" for sku, count in Counter(gpu.sku for gpu in gpus).items())
    cuda = cuda_name(host.cuda_version) or "unknown"
    software = f"driver {host.driver_version or 'unknown'}, CUDA {cuda}, Open MPI {host.mpi_version or 'unknown'}"
    return f"{kinds or 'no GPU'}; {software}", ", ".join(sorted({gpu.domain for gpu in gpus if gpu.domain}))


def alike_hosts(result: Result) -> list[AlikeHosts]:
    """Group the hosts that have the same GPUs, software and NVLink domains."""
    return [
        AlikeHosts(fold(host.name for host, _ in alike), [contents, domains] if domains else [contents])
        for (contents, domains), alike in grouped(dcgmi.hosts_with_gpus(result), lambda each: _summary(*each)).items()
    ]


def render_hosts(result: Result) -> list[str]:
    lines = []
    for host_range, details in alike_hosts(result):
        lines += [host_range, *(f"  {detail}" for detail in details)]
    return lines


def _summary_row(domains: list[DomainResult]) -> tuple[str, ...]:
    rates = [min(domain.healthy_gb_per_s.values()) for domain in domains if domain.healthy_gb_per_s]
    passed, planned = sum(each.pairs.passed for each in domains), sum(each.pairs.planned for each in domains)
    hosts = fold(host for domain in domains for host in domain.hosts)
    return (
        counted(len(domains), "domain"),
        domains[0].status,
        f"{passed:,} of {planned:,}",
        f"{min(rates):.0f} to {max(rates):.0f}" if rates else "-",
        hosts if len(hosts) <= _LONGEST_RANGE else "see result.json",
    )


def render_racks(result: Result) -> list[str]:
    """A row for each domain of a --per-domain run. The rate is the lowest of its testcases' healthy ones.

    Of many domains, only the first that are troubled get a row. The others are summed up by result.
    """
    slow = {each.where[0] for each in result.findings if each.code == "slow-rack"}
    shown = list(result.domains)
    if len(shown) > _MOST_DOMAINS_UNFOLDED:
        troubled = [each for each in shown if each.status != "Pass" or each.drain or not slow.isdisjoint(each.hosts)]
        shown = sorted(troubled, key=lambda each: each.status != "Fail")[:_MOST_TROUBLED_DOMAINS]
    are_racks = any(len(domain.hosts) > 1 for domain in result.domains)
    rows: list[tuple[str, ...]] = [("Rack" if are_racks else "Domain", "Result", "Pairs passed", "GB/s", "Hosts")]
    for domain in shown:
        rate = f"{min(domain.healthy_gb_per_s.values()):.0f}" if domain.healthy_gb_per_s else "-"
        status = domain.status + (f" ({domain.exit_status})" if domain.exit_status > Exit.SKIP else "")
        pairs = f"{domain.pairs.passed:,} of {domain.pairs.planned:,}"
        name = os.path.basename(domain.run_dir or "-")
        rows.append((name, status, pairs, rate + " slow" * (not slow.isdisjoint(domain.hosts)), fold(domain.hosts)))
    others = [domain for domain in result.domains if domain not in shown]
    rows += map(_summary_row, grouped(others, lambda domain: domain.status).values())
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
