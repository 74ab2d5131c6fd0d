"""The base class of a new diagnostic. Its author plans trials and judges their metrics, and mndiag does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import msgspec

from mndiag.findings import check_keys, finding
from mndiag.inventory.records import Gpu
from mndiag.journal.trials import TrialState
from mndiag.request.diagnostics import Needs
from mndiag.request.names import host_of
from mndiag.result.records import Culprit, TrialResult
from mndiag_workloads.trials import Trial

Spec = TypeVar("Spec", bound=msgspec.Struct)


class TrialsSoFar(NamedTuple):
    """How far a diagnostic has come."""

    # The GPUs that take part in the run.
    gpus: Sequence[Gpu]
    # The trials that were planned so far, in order.
    trials: Sequence[TrialState]
    # Whether the run has --strict or a policy, or is `mndiag accept`.
    strict: bool


class TrialDiagnostic(ABC, Generic[Spec]):
    """Its methods run on the head, also when a stored run is judged again. They must do no input or output."""

    # A record with one field for each -p parameter, and a default for each.
    spec_type: type[Spec]
    # The host-side class, as "module:Class". See `mndiag_workloads.runners.Runner`.
    runner: str

    def parse(self, parameters: Mapping[str, str]) -> Spec:
        """Check the -p parameters, whose keys come without the prefix. Raises ValueError for a bad one."""
        check_keys(parameters, self.spec_type.__struct_fields__)
        return msgspec.convert(parameters, self.spec_type, strict=False)

    def needs(self, spec: Spec) -> Needs:
        return Needs()

    @abstractmethod
    def next_trials(self, spec: Spec, so_far: TrialsSoFar) -> Sequence[Trial]:
        """The trials to add. It is asked again when they have run, until it adds none."""

    def objection(self, spec: Spec, state: TrialState, so_far: TrialsSoFar) -> str | None:
        """Why a trial's metrics are not good enough, or None if they are."""
        return None

    def culprits(self, spec: Spec, results: Sequence[TrialResult]) -> Iterator[Culprit]:
        """Name the faulty parts. By default, those are the GPUs that failed a trial alone.

        Such a GPU is a certain culprit only if another GPU of its host passed the same trial.
        """
        alone = [each for each in results if len(each.members) == 1]
        proven = {(host_of(each.members[0]), each.name) for each in alone if each.status == "Pass"}
        passed = {(each.members[0], each.name) for each in alone if each.status == "Pass"}
        failed = {each.members[0]: each for each in reversed(alone) if each.status == "Fail"}
        for gpu, each in sorted(failed.items()):
            certain = (host_of(gpu), each.name) in proven and (gpu, each.name) not in passed
            remedy = None if certain else "It may be the GPU, its host or the software. Try a host known to be good."
            said = finding("bad-gpu", f"{gpu} failed {each.diagnostic} {each.name}: {each.reason}.", [gpu], remedy)
            yield Culprit("gpu", (gpu,), certain, said)
