"""Named causes of a shift, what each costs, and what to do about it."""

from rootshift.diagnosis.causes.advice import Advice, advise
from rootshift.diagnosis.causes.costs import Cost, cause_cost, in_points
from rootshift.diagnosis.causes.ranking import find_causes, name_causes
from rootshift.diagnosis.causes.records import Cause, Findings, Sample, simulated

__all__ = [
    "Advice",
    "Cause",
    "Cost",
    "Findings",
    "Sample",
    "advise",
    "cause_cost",
    "find_causes",
    "in_points",
    "name_causes",
    "simulated",
]
