"""Compressed arrays are restored bit for bit, and corrupt ones are rejected."""

import numpy as np
import pytest
from support import get_cli_error, make_frames

import recsys_core
from recsys_core.storage import compression, npz


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(compression, "MIN_COMPRESSED_BYTES", 64)
    monkeypatch.setattr(compression, "_VALUES_PER_BLOCK", 1000)


@pytest.mark.parametrize("dtype", ["u1", "i2", "u4", ">u4", "i8", "u8", "f2", "f4", "f8", "bool"])
def test_round_trip_preserves_every_bit(dtype):
    values = np.random.default_rng(0).integers(256, size=2400 * np.dtype(dtype).itemsize, dtype=np.uint8).view(dtype)
    arrays = {"random": values, "sorted": np.sort(values), "strided": values.reshape(40, 60).T, "empty": values[:0]}
    arrays["scalar"] = values[:1].reshape(())
    actual = compression.decompress_arrays(*compression.compress_arrays(arrays))
    for name, expected in arrays.items():
        assert (actual[name].dtype, actual[name].shape) == (expected.dtype, expected.shape)
        assert actual[name].tobytes() == expected.tobytes()


def test_ascending_indices_and_ratings_take_under_a_byte_each():
    rng = np.random.default_rng(0)
    indices, ratings = rng.integers(30, size=5000).cumsum().astype(np.uint32), rng.integers(1, 11, 5000) / 2
    _, stored = compression.compress_arrays({"indices": indices, "ratings": ratings.astype(np.float32)})
    assert max(array.nbytes for array in stored.values()) < 5000


@pytest.mark.parametrize(
    "change", [{"shape": [10**15]}, {"shape": [999]}, {"dtype": "O"}, {"dtype": "<i4"}, {"block_sizes": [1]}, {}]
)
def test_a_corrupt_encoding_or_frame_is_rejected(change):
    encodings, stored = compression.compress_arrays({"values": np.arange(1000)})
    content = stored["values"] if change else stored["values"][::-1].copy()
    with pytest.raises(npz.CorruptFileError, match="values"):
        compression.decompress_arrays({"values": encodings["values"] | change}, {"values": content})


def test_a_compressed_model_file_gives_the_same_recommendations(tmp_path):
    model, path = recsys_core.train(*make_frames(), model="ials"), tmp_path / "model.ursim"
    model.save(path)
    assert recsys_core.load(path).recommend().equals(model.recommend())
    header, arrays = npz.load(path)
    name = next(iter(header["encodings"]))
    npz.save(path, header, arrays | {name: arrays[name][1:]})
    assert "damaged" in get_cli_error(f"recommend {path} --user u1", 3)
