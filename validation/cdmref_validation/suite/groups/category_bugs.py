"""The checks of scores, options, strategies, levels and misconceptions are checked."""

from functools import partial

from cdmref_validation.as_written import WRITTEN_CHECKS
from cdmref_validation.checks import run_checks
from cdmref_validation.exact import EXACT_CHECKS
from cdmref_validation.suite.group import LEVELS, Cases, Group, Trial
from cdmref_validation.suite.groups.bugs import CONTROL, DETECTION_CHECKS, Detection, catches
from cdmref_validation.suite.planted.in_the_categories import CATEGORY_BUGS, Textbook


def detection(bug: str | None, estimator: type[Textbook], setting: str) -> Detection:
    """Run an estimator on a kind of test, and check it both recoded and as written."""
    recoded, written = estimator(setting).estimate()
    return Detection(bug, run_checks(EXACT_CHECKS, recoded) + run_checks(WRITTEN_CHECKS, written))


def _cases(trial: Trial) -> Cases[Detection]:
    kind = trial.condition["kind"]
    bugs = (bug for bug in CATEGORY_BUGS.values() if bug.setting == kind)
    planted = {bug.name: partial(detection, bug.name, bug.estimator, kind) for bug in bugs}
    return {CONTROL: partial(detection, None, Textbook, kind), **planted}


_KINDS = dict.fromkeys(bug.setting for bug in CATEGORY_BUGS.values())

GROUP = Group(
    "category-bugs",
    "Planted bugs beyond right and wrong",
    "A plain EM on the scores and options is given one realistic mistake at a time, and gets the "
    "certificate's checks, on small fixed data sets.",
    DETECTION_CHECKS,
    {level: [{"kind": kind} for kind in _KINDS] for level in LEVELS},
    _cases,
    exhibit=catches(CATEGORY_BUGS, [*EXACT_CHECKS, *WRITTEN_CHECKS]),
)
