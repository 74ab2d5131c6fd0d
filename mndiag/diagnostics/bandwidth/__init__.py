"""The `bandwidth` diagnostic: copies between GPUs, with nvloom's suites and the soak."""

from mndiag.diagnostics.bandwidth.assessment import CopyAssessment
from mndiag.diagnostics.bandwidth.planning import action_after, opening_action
from mndiag.diagnostics.interface import Action, Assessment
from mndiag.result.analysis import Analysis


class Bandwidth:
    def next_action(self, analysis: Analysis, left_s: float) -> Action | None:
        return opening_action(analysis.history) or action_after(analysis, left_s)

    def assess(self, analysis: Analysis) -> Assessment:
        return CopyAssessment(analysis)
