"""A study's directory. docs/studies.md specifies the format.

No intact file is modified or deleted, and each appears by one atomic rename. So a crash at any
moment is harmless, and several runs can share a directory without a lock.
"""

import hashlib
import io
import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from jaxrepro._core.errors import StudyFolderError

from .cell import Chunk
from .serialization import FORMAT, Arrays, Json, deserialize_chunk, serialize_chunk

type PathLike = str | os.PathLike[str]


class StudyStore:
    """The files under `path`."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        self._definition, self._chunks = self.path / "definition", self.path / "chunks"

    def is_defined(self) -> bool:
        return self._definition.exists()

    def define(self, definition: Json, probes: Sequence[Arrays]) -> bool:
        """Write the study's definition; return false if another run has written one first."""
        self._chunks.mkdir(parents=True, exist_ok=True)
        header = {"format": FORMAT, "id": secrets.token_hex(16)}
        with _temporary_directory(self.path) as temporary:
            _write_file(
                temporary / "study.json", json.dumps(header | definition, indent=1).encode()
            )
            for cell_index, arrays in enumerate(probes):
                _write_file(temporary / f"probe-{cell_index}.npz", _pack_arrays(arrays))
            try:
                # A directory cannot be renamed over one that has files, so only one run succeeds.
                temporary.rename(self._definition)
            except OSError:
                if not self.is_defined():
                    raise
                return False
        return True

    def read_definition(self) -> Json:
        """The contents of study.json."""
        if not self.is_defined():
            raise StudyFolderError(f"{self.path} holds no saved study.")
        with self._open_definition("study.json") as path:
            definition = json.loads(path.read_bytes())
            version = int(definition["format"])
        if version > FORMAT:
            raise StudyFolderError(
                f"{self.path} is in format {version}, and this version of jaxrepro reads up to "
                f"format {FORMAT}. Upgrade jaxrepro."
            )
        return definition

    def read_probe(self, cell_index: int) -> Arrays:
        with self._open_definition(f"probe-{cell_index}.npz") as path:
            return _unpack_arrays(path.read_bytes())

    @contextmanager
    def _open_definition(self, name: str) -> Iterator[Path]:
        try:
            yield self._definition / name
        except (
            FileNotFoundError,
            EOFError,
            KeyError,
            TypeError,
            ValueError,
            zipfile.BadZipFile,
        ) as error:
            raise StudyFolderError(
                f"{self._definition / name} is missing or damaged, so the study in that directory "
                "cannot be identified. Restore the file, or choose another out."
            ) from error

    def get_requested_count(self) -> int:
        """The largest number of replications that any run has requested."""
        markers = self._definition.glob("replications-*")
        counts = (path.name.removeprefix("replications-") for path in markers)
        return max((int(count) for count in counts if count.isdecimal()), default=0)

    def record_requested_count(self, replications: int) -> None:
        if replications > self.get_requested_count():
            (self._definition / f"replications-{replications}").touch()

    def save_chunks(self, study_id: str, cell_index: int, chunks: Sequence[Chunk]) -> None:
        """Save these chunks of one cell as one file."""
        merged = Chunk(*map(np.concatenate, zip(*chunks, strict=True)))
        content = _pack_arrays(serialize_chunk(merged))
        digest = _compute_digest(study_id, cell_index, content)
        name = f"{cell_index}-{merged.indices.min():09d}-{digest}.npz"
        self._chunks.mkdir(exist_ok=True)
        with _temporary_directory(self._chunks) as temporary:
            _write_file(temporary / name, content)
            # Another run may have saved the same chunk, and a reader may have that file open.
            if not (path := self._chunks / name).exists() or path.read_bytes() != content:
                (temporary / name).replace(path)

    def read_chunks(self, study_id: str, cell_index: int) -> Iterator[Chunk]:
        """The cell's intact chunks. One that is damaged, or another study's, is skipped."""
        for path in sorted(self._chunks.glob(f"{cell_index}-*.npz")):
            content = path.read_bytes()
            if path.stem.endswith(_compute_digest(study_id, cell_index, content)):
                yield deserialize_chunk(_unpack_arrays(content))


def _compute_digest(study_id: str, cell_index: int, content: bytes) -> str:
    return hashlib.sha256(f"{study_id}-{cell_index}-".encode() + content).hexdigest()[:20]


def _pack_arrays(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def _unpack_arrays(content: bytes) -> Arrays:
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return dict(archive)


def _write_file(path: Path, content: bytes) -> None:
    with path.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _temporary_directory(parent: Path) -> Iterator[Path]:
    """A directory to write in before renaming. Unlike `tempfile`'s, it is readable by others."""
    path = parent / f".partial-{secrets.token_hex(8)}"
    try:
        path.mkdir()
        yield path
    except OSError as error:
        error.add_note(
            f"Could not save in {parent}. What was saved before is intact: free space or allow "
            "writing, and rerun to resume."
        )
        raise
    finally:
        shutil.rmtree(path, ignore_errors=True)
