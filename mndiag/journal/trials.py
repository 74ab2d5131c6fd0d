"""What the launches of one diagnostic's trials have shown."""

from typing import NamedTuple

from mndiag.journal.evidence import is_set_up, spares_gpu
from mndiag.journal.history import History, TrialLaunch
from mndiag_workloads.messages import CRASH, WAIVED, Failure
from mndiag_workloads.trials import RUNNER_FAILED, Trial


class TrialState(NamedTuple):
    """A trial, and its outcome if it has one."""

    id: int
    trial: Trial
    # By member. It is empty unless all members reported metrics in one launch.
    metrics: dict[str, dict[str, float]]
    failure: Failure | None = None

    @property
    def is_settled(self) -> bool:
        return bool(self.metrics or self.failure)

    @property
    def is_waived(self) -> bool:
        return self.failure is not None and self.failure.error == WAIVED

    @property
    def could_not_run(self) -> bool:
        """Whether the set-up or the runner failed, which says nothing about the GPUs."""
        return self.failure is not None and not self.is_waived and _blames_nobody(self.failure)


def _blames_nobody(failure: Failure) -> bool:
    return failure.error in (RUNNER_FAILED, WAIVED) or is_set_up(failure)


class TrialEvidence:
    def __init__(self, history: History, diagnostic: str) -> None:
        planned = enumerate(history.trials)
        self.states = {number: TrialState(number, trial, {}) for number, (name, trial) in planned if name == diagnostic}
        self.launches = [each for each in history.trial_launches if each.trials[0] in self.states]
        # The failures that no settled trial accounts for.
        self.loose: list[Failure] = []
        # The launches since one last settled a trial.
        self.fruitless_launches = 0
        self._crashes: dict[int, Failure] = {}
        for launch in self.launches:
            settled_before = self._settled_count()
            self._weigh(launch)
            self.fruitless_launches = 0 if self._settled_count() > settled_before else self.fruitless_launches + 1
        self.loose += [crash for number, crash in self._crashes.items() if self.states[number].failure is None]

    def _settled_count(self) -> int:
        return sum(each.is_settled for each in self.states.values())

    def _failures_of_ranks(self, launch: TrialLaunch) -> list[tuple[int, Failure]]:
        """The trials in which a rank hung or died. Ranks are killed for many reasons, so a death must repeat."""
        failures, has_death = [], launch.landed.trouble is not None
        for incident in launch.incidents:
            number, failure = incident.copy, incident.failure
            if failure.error == CRASH and has_death:
                # mpirun ends all ranks after the first.
                continue
            has_death |= failure.error == CRASH
            if number is None or spares_gpu(failure):
                if launch.landed.started:
                    self.loose.append(failure)
            elif failure.error != CRASH or number in self._crashes:
                failures.append((number, failure))
            else:
                self._crashes[number] = failure
        return failures

    def _weigh(self, launch: TrialLaunch) -> None:
        metrics: dict[int, dict[str, dict[str, float]]] = {number: {} for number in launch.trials}
        failures = []
        for outcome in launch.outcomes:
            if outcome.failure is not None:
                failures.append((outcome.trial, outcome.failure))
            elif outcome.metrics is not None:
                metrics[outcome.trial][outcome.gpu] = outcome.metrics
        # A waiver or a set-up problem of one member must not hide the hardware failure of another.
        failures += self._failures_of_ranks(launch)
        for number, failure in sorted(failures, key=lambda each: (_blames_nobody(each[1]), each[1].error == WAIVED)):
            if failure.error == WAIVED and metrics[number]:
                failure = Failure(failure.gpu, failure.step, RUNNER_FAILED, "it waived a trial that other members ran")
            if self.states[number].failure is None:
                self.states[number] = self.states[number]._replace(metrics={}, failure=failure)
        for number, reported in metrics.items():
            state = self.states[number]
            if not state.is_settled and reported.keys() == set(state.trial.members):
                self.states[number] = state._replace(metrics={gpu: reported[gpu] for gpu in state.trial.members})
