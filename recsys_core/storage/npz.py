"""Arrays and a JSON header in one `.npz` file, without pickle.

`numpy.load` can open these files too. This writer aligns the arrays, and this reader verifies their CRCs in parallel.
"""

import hashlib
import json
import math
import mmap
import struct
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from recsys_core.compute.threads import run_tasks, split_into_blocks
from recsys_core.storage.files import compute_digest, open_atomic, read_into_buffer
from recsys_core.storage.permissions import UNRESTRICTED, AccessPolicy

Arrays = dict[str, np.ndarray]

_HEADER_MEMBER = "header.json"
_LOCAL_HEADER = struct.Struct("<26xHH")
_ZIP64_FIELD_BYTES = 20
_ALIGNMENT = 64
_PADDING_FIELD_ID = 0xD935


class CorruptFileError(Exception):
    """The file is truncated, fails a checksum or a validation, or was not written by `save`."""


def count_bytes(arrays: Arrays) -> int:
    return sum(array.nbytes for array in arrays.values())


def save(
    path: Path, header: dict[str, Any], arrays: Arrays, access: AccessPolicy = UNRESTRICTED, durable: bool = False
) -> None:
    with open_atomic(path, access, durable) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER_MEMBER), json.dumps({"arrays": list(arrays), "header": header}))
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            data_offset = archive.start_dir + _LOCAL_HEADER.size + len(member.filename) + _ZIP64_FIELD_BYTES + 4
            padding = -data_offset % _ALIGNMENT
            member.extra = struct.pack("<HH", _PADDING_FIELD_ID, padding) + bytes(padding)
            array = np.asarray(array, order="C")
            with archive.open(member, "w", force_zip64=True) as target:
                np.lib.format.write_array_header_1_0(target, np.lib.format.header_data_from_array_1_0(array))
                raw_bytes = array.reshape(-1).view(np.uint8)
                for block in split_into_blocks(raw_bytes, 2**22):
                    target.write(block.data)


def load(path: Path, with_arrays: bool = True, memory_map: bool = False) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays, after verifying the CRC of each member that is returned.

    Args:
        path: A file that `save` wrote.
        with_arrays: If False, only the header is read.
        memory_map: Avoids a copy, but the arrays then reflect later writes to the file. Use it only for files that
            are never modified in place.
    """
    with path.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                    raise CorruptFileError("it has compressed members")
                manifest = json.loads(archive.read(_HEADER_MEMBER))
                names = manifest["arrays"] if with_arrays else []
                members = {name: archive.getinfo(f"{name}.npy") for name in names}
            if not members:
                return dict(manifest["header"]), {}
            # Writable, because numba would compile each kernel again for read-only arrays.
            content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY) if memory_map else read_into_buffer(stream)
            offsets = {name: _get_data_offset(content, member) for name, member in members.items()}

            def has_valid_crc(name: str) -> bool:
                data = memoryview(content)[offsets[name] : offsets[name] + members[name].file_size]
                return zlib.crc32(data) == members[name].CRC

            if not all(run_tasks(has_valid_crc, sorted(members, key=lambda name: -members[name].file_size))):
                raise CorruptFileError("a checksum does not match")
            return dict(manifest["header"]), {name: _view_array(content, offset) for name, offset in offsets.items()}
        except (
            zipfile.BadZipFile,
            struct.error,
            TokenError,
            LookupError,
            ValueError,
            TypeError,
            EOFError,
            RuntimeError,
            OverflowError,
            OSError,
        ) as error:
            raise CorruptFileError(str(error)) from error


def _get_data_offset(content: Any, member: zipfile.ZipInfo) -> int:
    lengths: tuple[int, int] = _LOCAL_HEADER.unpack_from(content, member.header_offset)
    return member.header_offset + _LOCAL_HEADER.size + sum(lengths)


def _view_array(content: Any, offset: int) -> np.ndarray:
    content.seek(offset)
    np.lib.format.read_magic(content)
    shape, _, dtype = np.lib.format.read_array_header_1_0(content)
    return np.frombuffer(content, dtype, math.prod(shape), content.tell()).reshape(shape)


def compute_fingerprint(*arrays: np.ndarray) -> str:
    """A digest of the arrays' contents, dtypes and shapes."""
    chunks = []
    for array in arrays:
        raw_bytes = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        chunks += split_into_blocks(raw_bytes, 2**24)
    hashes = run_tasks(lambda chunk: hashlib.sha256(chunk.data).hexdigest(), chunks)
    return compute_digest(hashes, [(array.dtype.str, array.shape) for array in arrays])


def pack_strings(strings: list[str]) -> np.ndarray:
    """Encodes `strings` as JSON bytes, because NumPy's string arrays are either padded or pickled."""
    return np.frombuffer(json.dumps(strings, separators=(",", ":")).encode(), np.uint8)


def unpack_strings(packed: np.ndarray) -> list[str]:
    return list(json.loads(packed.tobytes()))
