"""A plain estimator, and copies of it with one realistic mistake each."""

# Importing these modules enters their bugs in the register.
from cdmref_validation.suite.planted import in_the_loop, in_the_model, in_the_update  # noqa: F401
from cdmref_validation.suite.planted.catalogue import BUGS, Bug
from cdmref_validation.suite.planted.textbook import Textbook

__all__ = ["BUGS", "Bug", "Textbook"]
