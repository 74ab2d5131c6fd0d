"""What a history shows. The planner and the judge both read it here, so they cannot disagree."""

from functools import cached_property

from mndiag.journal.evidence import Evidence
from mndiag.journal.history import History
from mndiag.plan.recovery import given_up, out_of_reach
from mndiag.result.diagnosis import explain_failures, explain_slowness
from mndiag.result.localise import Explanation
from mndiag.result.overload import Overloads
from mndiag.result.scatter import Weighed, against_background
from mndiag.result.slow_parts import Standing
from mndiag.result.speed import Speed


class Analysis:
    """Each property is worked out once, when it is first needed. Make a new one after the history has grown.

    No property may read the history's findings, its ending or its readings after the run: see `History.revision`.
    """

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.history = evidence.history

    @cached_property
    def speed(self) -> Speed:
        return Speed(self.evidence)

    @cached_property
    def abandoned(self) -> dict[str, str]:
        return given_up(self.evidence)

    @cached_property
    def overloads(self) -> Overloads:
        return Overloads(self.evidence)

    @cached_property
    def weighed(self) -> Weighed:
        return against_background(self.evidence, explain_failures(self.evidence))

    @property
    def failures(self) -> list[Explanation]:
        return self.weighed.explanations

    @cached_property
    def slowness(self) -> list[Explanation]:
        return explain_slowness(self.evidence, self.speed, self.failures)

    @cached_property
    def is_scattered(self) -> bool:
        """Whether errors strike all over the fabric. One that comes under load then proves nothing more."""
        return any(each.kind == "fabric" and each.intermittent for each in self.failures)

    @cached_property
    def convicted(self) -> set[str]:
        """The GPUs that are certain to fail transfers. A GPU that is only slow is not among them."""
        convicted = {each.where[0] for each in self.failures if each.kind == "gpu" and each.certain}
        return convicted if self.is_scattered else convicted | self.overloads.convicted

    @cached_property
    def unusable(self) -> set[str]:
        """The GPUs that are no use in a measurement."""
        return self.convicted | out_of_reach(self.evidence)

    @cached_property
    def undecided(self) -> list[Standing]:
        """The scopes whose speed is neither cleared nor convicted, though they can be measured."""
        narrowed = self.history.request.is_narrowed
        failing = self.unusable.union(*(each.where for each in self.failures if each.kind == "gpu"))
        return [
            standing
            for name, gpu in self.speed.gpus.items()
            if name not in failing
            for standing in gpu.undecided
            # A narrowed run owes no verdict on a GPU that has met only the slow one.
            if standing.readings or not narrowed
        ]


class LatestAnalysis:
    """Keeps a history's analysis while it holds, so that the judge need not repeat the planner's last one."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._analysis: Analysis | None = None
        self._revision = history.revision

    def get(self) -> Analysis:
        """The analysis of the history as it is now."""
        if self._analysis is None or self._revision != self._history.revision:
            self._analysis, self._revision = Analysis(Evidence(self._history)), self._history.revision
        return self._analysis

    def take(self) -> Analysis:
        """As `get`, for its last reader. The analysis is not kept, so its memory is freed with that reader."""
        analysis, self._analysis = self.get(), None
        return analysis
