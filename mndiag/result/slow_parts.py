"""Judging each GPU's speed from all of its readings, against the noise of the run.

A GPU is looked at in several scopes, since a fault may slow one direction, one testcase or one kind of path.
"""

import math
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from mndiag.inventory.grouping import grouped
from mndiag.result.estimates import Reading, estimate
from mndiag.result.reference import Reference

# A slow GPU is this many standard errors under the healthy rate. A rack has thousands of scopes.
ERRORS_TO_CONVICT = 5.5
_ERRORS_TO_SUSPECT = 3
# A GPU is cleared when it cannot be this many margins slow. At 3%, that is less than one link of 18.
_MARGINS_RULED_OUT, _ERRORS_TO_RULE_OUT = 1.6, 3.5
# An estimate this near the margin is measured again.
_ERRORS_FROM_MARGIN = 2
READINGS_ALONE = 3


class Scope(NamedTuple):
    """Some of a GPU's copies. None means both directions, both kinds of path, or every testcase."""

    gpu: str
    sends: bool | None = None
    inside: bool | None = None
    testcase: str | None = None

    def covers(self, reading: Reading) -> bool:
        copy = reading.copy
        return (
            self.gpu in (copy.source, copy.destination)
            and self.sends in (None, copy.source == self.gpu)
            and self.inside in (None, reading.inside)
            and self.testcase in (None, copy.testcase)
        )


class Standing(NamedTuple):
    """What the readings with fast partners say about one scope."""

    scope: Scope
    deficit: float
    error: float
    readings: int
    alone: int
    partners: int
    margin: float

    @property
    def is_slow(self) -> bool:
        return self.partners > 1 and self.deficit > max(self.margin, ERRORS_TO_CONVICT * self.error)

    @property
    def is_suspect(self) -> bool:
        return self.partners > 1 and self.deficit > max(self.margin, _ERRORS_TO_SUSPECT * self.error)

    @property
    def is_cleared(self) -> bool:
        worst = self.deficit + _ERRORS_TO_RULE_OUT * self.error
        return self.deficit <= self.margin and worst < _MARGINS_RULED_OUT * self.margin

    @property
    def is_near_margin(self) -> bool:
        return abs(self.deficit - self.margin) < _ERRORS_FROM_MARGIN * self.error


def readings_to_clear(noise: float, margin: float) -> int:
    """How many readings clear most healthy sides."""
    return math.ceil(((_ERRORS_TO_RULE_OUT + 2) * noise / (_MARGINS_RULED_OUT * margin)) ** 2)


class GpuSpeed:
    """One GPU. It is `slow` in some scopes, or `undecided` in some, or else healthy."""

    def __init__(self, gpu: str, directions: set[bool], reference: Reference, noise: float, margin: float) -> None:
        """`directions` are those in which it has any reading."""
        self._reference = reference
        self._noise = noise
        self._margin = margin
        sides = [self._standing(Scope(gpu, sends), reference.evidence[gpu, sends]) for sends in sorted(directions)]
        narrow = list(self._narrow_standings(gpu))
        # The clearest first.
        self.slow = sorted((each for each in narrow if each.is_slow), key=lambda each: each.error / each.deficit)
        suspects = [each for each in narrow if each.is_suspect]
        self.undecided = [] if self.slow else [each for each in sides if not each.is_cleared] or suspects[:1]
        self.near_margin = [each for each in self.slow[:1] or sides if each.is_near_margin]
        # Differences within the margin, where they stand out from the noise. They count against a floor.
        self.deficits = {
            (each.scope.sends, each.scope.inside, each.scope.testcase): each.deficit
            for each in narrow
            if each.partners > 1 and abs(each.deficit) > ERRORS_TO_CONVICT * each.error
        }

    def _narrow_standings(self, gpu: str) -> Iterator[Standing]:
        evidence = self._reference.evidence
        for sends in (None, True, False):
            own = evidence[gpu, True] + evidence[gpu, False] if sends is None else evidence[gpu, sends]
            by_path = grouped(own, attrgetter("path"))
            for inside, paths in grouped(by_path, lambda path: path[1]).items():
                whole = self._standing(Scope(gpu, sends, inside), [each for path in paths for each in by_path[path]])
                yield whole
                for path in paths:
                    scope = Scope(gpu, sends, inside, testcase=path[0])
                    yield whole._replace(scope=scope) if len(paths) == 1 else self._standing(scope, by_path[path])

    def _standing(self, scope: Scope, readings: Sequence[Reading]) -> Standing:
        if not readings:
            return Standing(scope, 0.0, math.inf, 0, 0, 0, self._margin)
        alone = [each for each in readings if each.alone]
        if READINGS_ALONE <= len(alone) < len(readings):
            crowded = self._reference.deficits(each for each in readings if not each.alone)
            # Other pairs may have slowed these. They also raised the suspicion, and so cannot confirm it.
            if estimate(crowded, self._noise, self._margin).deficit > self._margin:
                readings = alone
        deficits = self._reference.deficits(readings)
        deficit, error = estimate(deficits, self._noise, self._margin)
        # The partners with which the GPU was nearer to this estimate than to the healthy rate.
        agreeing = [each.copy for each, own in zip(readings, deficits, strict=True) if abs(own - deficit) < abs(own)]
        partners = {copy.source if copy.destination == scope.gpu else copy.destination for copy in agreeing}
        return Standing(scope, deficit, error, len(readings), len(alone), len(partners), self._margin)

    def deficit_in(self, sends: bool, inside: bool, testcase: str) -> float:
        """Its deficit in such copies, from the narrowest scope that shows one."""
        keys = ((side, inside, name) for name in (testcase, None) for side in (sends, None))
        return next((self.deficits[key] for key in keys if key in self.deficits), 0.0)
