"""A file as text: decoded, unpacked and within the limit."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

from forecast_recal import limits
from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables.table import TOO_LARGE
from forecast_recal.io.tables.text import headers

_BLOCK_CHARACTERS = 2**19  # enough to hide the cost of each call to NumPy


@dataclass(frozen=True)
class Text:
    """A file that is read several times, and never held whole."""

    path: Path
    encoding: str | None
    is_spaced: bool = False

    @property
    def _is_compressed(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @property
    def _encoding(self) -> str:
        return self.encoding or "utf-8-sig"  # with or without the mark that Windows puts first

    @contextmanager
    def open(self) -> Iterator[Iterator[str]]:
        """Its lines."""
        with self._file() as file:
            yield map(headers.with_tabs, file) if self.is_spaced else file

    def _file(self) -> IO[str]:
        opener: Any = gzip.open if self._is_compressed else open
        return cast(IO[str], opener(self.path, "rt", encoding=self._encoding))

    def blocks(self, after: int) -> Iterator[str]:
        """The lines below the first few, many at a time. Each ends in a newline."""
        with self._file() as file:
            for _ in range(after):
                file.readline()
            while block := file.read(_BLOCK_CHARACTERS):
                block += file.readline()
                if self.is_spaced:
                    block = "".join(map(headers.with_tabs, StringIO(block)))
                yield block if block.endswith("\n") else block + "\n"

    def for_pandas(self) -> dict[str, Any]:
        """The arguments that name it to `pandas.read_csv`."""
        if self.is_spaced:
            with self.open() as lines:
                return {"filepath_or_buffer": StringIO("".join(lines))}
        compression = "gzip" if self._is_compressed else None
        return {"filepath_or_buffer": self.path, "compression": compression, "encoding": self._encoding}

    def head(self) -> list[str]:
        with self.open() as file:
            return list(islice(file, headers.MOST_TITLE_ROWS))

    def check(self) -> None:
        """Raise unless all of it is text, within the limit."""
        path, size = self.path, 0
        try:
            with self._file() as file:
                while block := file.read(_BLOCK_CHARACTERS):
                    size += len(block)
                    limits.refuse_above(
                        size, limits.CSV_CHARACTERS, f"or more characters in {path}", TOO_LARGE
                    )
                    if "\0" in block:  # pandas would end a cell there.
                        raise self._not_text("has a NUL character, so it is damaged or")
        except UnicodeError:
            raise self._not_text("is") from None
        except LookupError:
            raise InputError(
                f"encoding is {self.encoding!r}. It must be a name such as cp1252 or utf-16."
            ) from None
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise InputError(f"{path} is cut short or damaged. Fetch it again.") from None

    def _not_text(self, finding: str) -> InputError:
        return InputError(
            f"{self.path} {finding} not {self.encoding or 'UTF-8'} text. Save it again as 'CSV UTF-8', or "
            "name its encoding, such as cp1252 or utf-16, with ",
            Argument.named("encoding"),
            ".",
        )
