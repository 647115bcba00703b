"""Simulation studies and their resumable runner."""

from cdmref.simulation.executors import WorkerError
from cdmref.simulation.results import StudyResult
from cdmref.simulation.runner import load_study, run_replication, run_study
from cdmref.simulation.study import Condition, Study

__all__ = [
    "Condition",
    "Study",
    "StudyResult",
    "WorkerError",
    "load_study",
    "run_replication",
    "run_study",
]
