"""What a run does next: pending copies, then confirmations, then trials under load, and last its soak."""

from mndiag.findings import Finding, finding
from mndiag.journal.entries import Planned
from mndiag.journal.evidence import Evidence
from mndiag.journal.history import History
from mndiag.plan.pairs import plan_copies, plan_size, reference_copies
from mndiag.plan.recovery import is_stuck, next_launch
from mndiag.plan.schedule import Launch
from mndiag.request.names import host_of
from mndiag.request.records import MOST_TRANSFERS
from mndiag.result.analysis import Analysis
from mndiag.result.confirmation import next_confirmations
from mndiag_workloads.messages import Soak
from mndiag_workloads.soak import shuffled

_MOST_STRETCHES = 3
_MOST_TRIALS = 14
_SHORTEST_TRIAL_S, _LONGEST_TRIAL_S = 0.3, 15.0
# For starting and ending a launch, so that a run which has failed already is not also late.
_RESERVE_S = 20.0
_TRIAL_RESERVE_S = 8.0


def _usable(analysis: Analysis) -> list[str]:
    """Without the parts that are known to fail."""
    out = set(analysis.unusable)
    for found in analysis.failures:
        if found.certain:
            out.update(found.where[:1] if found.kind == "pair" else found.where)
    return [gpu.id for gpu in analysis.history.inventory().active if out.isdisjoint((gpu.id, host_of(gpu.id)))]


def _next_soak(analysis: Analysis, left_s: float) -> Soak | None:
    evidence, history, parameters = analysis.evidence, analysis.history, analysis.history.request.parameters
    if not parameters.soak_s:
        return None
    overloads, log = analysis.overloads, history.soak
    soaks = [launch.soak for launch in history.launches if launch.soak]
    trials, seed = sum(soak.trial for soak in soaks), history.request.seed + len(soaks)
    usable = _usable(analysis)
    has_failed = any(attempt.failure for attempt in evidence.attempts) or evidence.mishaps or len(soaks) > trials
    spare_s = left_s - _RESERVE_S if has_failed else float("inf")
    may_narrow = trials < _MOST_TRIALS and not analysis.is_scattered
    if may_narrow and (trial := overloads.next_trial(shuffled(usable, history.request.seed))):
        seconds = min(max(2 * trial[1], _SHORTEST_TRIAL_S), _LONGEST_TRIAL_S, left_s - _TRIAL_RESERVE_S)
        if seconds > 0:
            return Soak(tuple(trial[0]), parameters.soak_testcases, seed, seconds, log.report_s, trial=True)
    seconds = min(parameters.soak_s - log.seconds, spare_s)
    if seconds > 0 and len(usable) > 1 and len(soaks) - trials < _MOST_STRETCHES:
        return Soak(tuple(usable), parameters.soak_testcases, seed, seconds, log.report_s, log.seconds)
    return None


def opening_action(history: History) -> Planned | Finding | None:
    """The plan, and then the copies that run beside it. None once both are in the journal."""
    if history.launches or len(history.copies) > len(history.planned):
        return None
    inventory = history.inventory()
    if history.planned:
        copies = reference_copies(inventory, history.planned)
    elif (size := plan_size(inventory)) > MOST_TRANSFERS:
        message = f"The plan has up to {size:,} transfers, and the limit for one domain is {MOST_TRANSFERS:,}."
        return finding("too-large", message)
    else:
        copies = plan_copies(inventory)
    return Planned(copies) if copies else None


def next_action(history: History, left_s: float) -> Launch | Planned | Finding | None:
    """As `action_after`, for a history that nobody has analysed yet."""
    return action_after(Analysis(Evidence(history)), left_s)


def action_after(analysis: Analysis, left_s: float) -> Launch | Planned | Finding | None:
    """A launch, more copies to plan, or the reason to give up. `left_s` is the time to the deadline."""
    evidence, history = analysis.evidence, analysis.history
    if not history.planned:
        return None
    if (launch := next_launch(evidence)) is None:
        return next_confirmations(analysis) or (Launch(soak=soak) if (soak := _next_soak(analysis, left_s)) else None)
    if is_stuck(evidence):
        cause = evidence.trouble(len(history.launches)) or "no rank could do any work"
        return finding("launch-failed", f"The launch failed again and again: {cause}.")
    return launch
