"""Writing output so that a failure loses nothing."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cdmref.errors import InputError

type PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of ``path`` only once it is wholly written."""
    target = Path(path)
    scratch = target.parent / f".{uuid.uuid4().hex}.partial"
    try:
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error
    finally:
        if scratch.exists():
            scratch.unlink()


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8 text whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any long work, files that cannot be written or would replace another."""
    wanted, inputs = [path for path in outputs if path is not None], list(inputs)
    if len({path.resolve() for path in wanted}) < len(wanted):
        raise InputError("Two outputs of this command have the same name.")
    for output in wanted:
        if not output.parent.is_dir():
            raise InputError(f"Cannot write {output}: the folder {output.parent} does not exist.")
        if output.exists() and not output.is_file():
            raise InputError(f"Cannot write {output}: it is a folder or a device.")
        if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
            raise InputError(f"{output} is an input of this command; choose another output name.")
