"""What both classes need."""

import logging
import mmap
import os
from pathlib import Path

logger = logging.getLogger("ulna")


def name_idle(setting: str, level: int = logging.WARNING) -> None:
    logger.log(level, "%s has no effect in ulna", setting)


def mapped(path: str | os.PathLike[str]) -> memoryview:
    """The file's bytes, which take no memory until they are read."""
    with Path(path).open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
