"""Standard streams that cannot end a command with a traceback."""

import io
import os
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TextIO


class _Forgiving(io.BufferedIOBase):
    """Passes bytes on to a stream, and notes its failure in place of raising it."""

    def __init__(self, stream: TextIO, failures: list[OSError]) -> None:
        self._stream, self._failures = stream, failures

    def write(self, content: Buffer) -> int:
        rest = whole = memoryview(content)
        try:
            while rest:  # an unbuffered stream may take only a part
                rest = rest[self._stream.buffer.write(rest) :]
            self._stream.buffer.flush()
        except OSError as error:
            self._failures.append(error)
            # Python would try the stream again as it exits, and complain.
            with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self.fileno())
        return len(whole)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()


@contextmanager
def forgiving_streams(output: TextIO, errors: TextIO) -> Iterator[list[OSError]]:
    """Escape what the streams cannot encode. Yields a list for the failures of the output."""
    failures: list[OSError] = []
    with redirect_stdout(_forgiving(output, failures)), redirect_stderr(_forgiving(errors, [])):
        yield failures


def _forgiving(stream: TextIO, failures: list[OSError]) -> TextIO:
    if not hasattr(stream, "buffer"):  # closed from the start, or a notebook's
        return stream
    stream.flush()
    return io.TextIOWrapper(
        _Forgiving(stream, failures),  # type: ignore[type-var]
        stream.encoding,
        errors="backslashreplace",
        write_through=True,
    )
