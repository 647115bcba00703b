from .executors import WorkerError as WorkerError
from .results import StudyResult as StudyResult
from .runner import load_study as load_study
from .runner import run_replication as run_replication
from .runner import run_study as run_study
from .study import Condition as Condition
from .study import Study as Study
