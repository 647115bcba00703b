"""Whether listing the profiles is affordable, judged before any memory is taken for it."""

from cdmref.data.responses import Responses
from cdmref.errors import InputError
from cdmref.estimation.attributewise.listing import MOST_PROFILES
from cdmref.model.model import MAX_ITEMS_TIMES_PROFILES, Model
from cdmref.model.profiles import MOST_LISTED, MOST_LISTED_ATTRIBUTES

# One pass over the people takes about this long for each profile, on one core.
_SECONDS_PER_ANSWER, _SECONDS_PER_PATTERN, _SECONDS_PER_ITEM = 2e-11, 1e-9, 4e-9
USUAL_UPDATES = 300  # from one start, with thousands of profiles
MINUTES, HOURS = 1200.0, 7200.0  # in seconds

WITHOUT_LISTING = (
    "Mastery, prevalence, their accuracy and intervals, and the predictive checks need no list."
)


def has_few_profiles(model: Model) -> bool:
    """Whether there is room for draws of the proportions."""
    return len(model.groups) * model.attributes.n_profiles <= MOST_PROFILES


def seconds_to_list(model: Model, data: Responses, passes: float) -> float:
    """Roughly, for so many passes over all response patterns and profiles."""
    of_people = _SECONDS_PER_ANSWER * data.coded.by_column().sum()
    of_people += _SECONDS_PER_PATTERN * len(data.weights)
    of_items = _SECONDS_PER_ITEM * len(model.groups) * len(data.items)
    return float(passes * model.attributes.n_profiles * (of_people + of_items))


def why_not_list(model: Model, data: Responses | None = None, passes: float = 1) -> str:
    """In words, if the profiles are too many, or so many passes over them too slow; else empty."""
    size, n_profiles = len(model.attributes), model.attributes.n_profiles
    if size > MOST_LISTED_ATTRIBUTES or n_profiles > MOST_LISTED:
        return f"{size} attributes have too many (the limit is {MOST_LISTED_ATTRIBUTES} attributes)"
    if len(model.groups) * len(model.q.items) * n_profiles > MAX_ITEMS_TIMES_PROFILES:
        return (
            f"{n_profiles:,} are too many for {len(model.q.items):,} items (the limit on groups x "
            f"items x profiles is {MAX_ITEMS_TIMES_PROFILES:,})"
        )
    if data is not None and (seconds := seconds_to_list(model, data, passes)) > MINUTES:
        return f"with {n_profiles:,} of them and {data.n:,} people that would take {about(seconds)}"
    return ""


def require_list(
    model: Model,
    purpose: str,
    instead: str = WITHOUT_LISTING,
    data: Responses | None = None,
    passes: float = 1,
) -> None:
    """Refuse a ``purpose``, which begins a sentence, and say what works ``instead``."""
    if cause := why_not_list(model, data, passes):
        raise InputError(f"{purpose} needs a list of all profiles, and {cause}. {instead}")


def about(seconds: float) -> str:
    """A long time in words."""
    for unit, length in ("days", 86_400), ("hours", 3600):
        if seconds >= 2 * length:
            return f"about {seconds / length:,.0f} {unit}"
    return f"about {seconds / 60:.0f} minutes"
