"""A model remembers where it came from, so that its pickle can carry that, with the options, to another machine."""

from __future__ import annotations

import copyreg
import os
import time
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ulna import _core, _replay
from ulna._builder import Builder
from ulna._core import Error, Model

Settings = dict[str, Any]
Loader = Callable[[Any, Settings], Model]

# The coarsest clock of a file system ticks so slowly.
_TICK_NS = 2 * 10**9


class Recipe(NamedTuple):
    """All that it takes to load a model anywhere."""

    loader: Loader
    content: Any
    settings: Settings

    def load(self, **changes: object) -> Model:
        return self.loader(self.content, self.settings | changes)


def load(source: str | os.PathLike[str] | bytes | bytearray | memoryview | Builder, settings: Settings) -> Model:
    origin: Callable[[], _Content]
    if isinstance(source, Builder):
        model = _core.load_built(source._native, settings)
        origin = _Layers(source, len(source._descriptors)).read
    elif isinstance(source, str | os.PathLike):
        file = _File.at(Path(os.fsdecode(source)))
        model, external = _core.load_file(os.fsencode(source), settings)
        origin = _Files(
            file, {name: _File.at(file.path.parent / name) for name in map(os.path.normpath, external)}
        ).read
    else:
        content = source if isinstance(source, bytes) else bytes(memoryview(source))
        model = _core.load_bytes(memoryview(content), settings)
        origin = _Content(load, content).read
    model._origin = (origin, _snapshot(settings))
    return model


def recipe(model: Model) -> Recipe:
    origin, settings = model._origin
    loader, content = origin()
    return Recipe(loader, content, settings)


def _snapshot(settings: Settings) -> Settings:
    """A copy that the caller's later changes don't reach."""

    def copied(name: str, copy: Callable[[Any], object]) -> dict[str, object]:
        return {key: copy(value) for key, value in (settings[name] or {}).items()}

    return settings | {
        "backends": list(settings["backends"]),
        "state": copied("state", str),
        "constants": copied("constants", _core.copy_array),
        "hints": copied("hints", str),
        "backend_options": copied("backend_options", lambda own: dict(own or {})),
    }


class _Content(NamedTuple):
    """What is in memory already."""

    loader: Loader
    content: Any

    def read(self) -> _Content:
        return self


class _File(NamedTuple):
    """A file as it was at the load. It is read only for a pickle, so that a model does not hold its weights twice."""

    path: Path
    stamp: tuple[int, ...] | None
    # Only of a file so new that another write could leave its stamp as it is.
    checksum: int | None

    @classmethod
    def at(cls, path: Path) -> _File:
        try:
            path = path.absolute()
            status = path.stat()
            is_new = time.time_ns() - status.st_ctime_ns < _TICK_NS and path.is_file()
            return cls(path, _stamp(status), _checksum(path) if is_new else None)
        except (OSError, ValueError):
            return cls(path, None, None)  # The load says what is wrong.

    def read(self) -> bytes:
        try:
            with self.path.open("rb") as file:
                content = file.read()
                is_same = _stamp(os.fstat(file.fileno())) == self.stamp
        except OSError as error:
            raise Error(f"the model can't be pickled: {self.path}: {error.strerror}") from error
        if not is_same or self.checksum not in (None, zlib.crc32(content)):
            raise Error(f"the model can't be pickled: {self.path} has changed since it was loaded")
        return content


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


class _Files(NamedTuple):
    model: _File
    external: dict[str, _File]

    def read(self) -> _Content:
        if not self.external:
            return _Content(load, self.model.read())
        external = {name: file.read() for name, file in self.external.items()}
        return _Content(_load_folder, (self.model.read(), external))


def _load_folder(content: tuple[bytes, Mapping[str, bytes]], settings: Settings) -> Model:
    """A model with external data loads only by its path. It needs its files no longer than that."""
    import tempfile  # It is slow to import, and seldom needed.

    graph, external = content
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(dir=folder, suffix=".onnx") as file:
        for path, data in ((file.name, graph), *external.items()):
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(data)
        model, _ = _core.load_file(os.fsencode(file.name), settings)
    model._origin = (_Content(_load_folder, content).read, settings)
    return model


class _Layers(NamedTuple):
    """A builder may gain layers after the load."""

    builder: Builder
    count_at_load: int

    def read(self) -> _Content:
        return _Content(_load_layers, _replay.record(self.builder, self.count_at_load))


def _load_layers(recording: bytes, settings: Settings) -> Model:
    return load(_replay.replay(recording), settings)


copyreg.pickle(Model, lambda model: (Recipe.load, (recipe(model),)))
