import gzip
import struct

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from rootshift import Features, RootshiftError, open_collection
from rootshift.data.arrays import read_arrays
from rootshift.data.preprocessing import Preprocessing

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 8, 8), dtype=np.uint8)
LABELS = np.array([3, 1, 3, 0, 1], np.uint8)


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + struct.pack(f">{array.ndim}I", *array.shape)
        + array.tobytes()
    )


def assert_holds_the_digits(data):
    collection = open_collection(data)
    pixels = np.stack([item.views(Preprocessing(8))[0, ..., 0] for item in collection.items])
    assert (pixels == IMAGES).all()
    assert collection.labels == ("3", "1", "3", "0", "1")


def test_mnist_as_distributed(tmp_path):
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx(LABELS)))
    assert_holds_the_digits(tmp_path / "t10k-images-idx3-ubyte.gz")


def test_usps_as_distributed(tmp_path):
    with h5py.File(tmp_path / "usps.h5", "w") as file:
        file["train/data"], file["train/target"] = IMAGES.reshape(5, -1) / 255, LABELS
        file["test/data"], file["test/target"] = np.zeros((2, 64)), LABELS[:2]
    assert_holds_the_digits(tmp_path / "usps.h5")
    assert "train part" in open_collection(tmp_path / "usps.h5").notes[0]
    assert len(open_collection(tmp_path / "usps.h5:test")) == 2
    with pytest.raises(RootshiftError, match="name one of its parts"):
        open_collection(tmp_path / "usps.h5:dev")


@pytest.mark.parametrize("keys", [("x", "y"), ("images", "labels"), ("x_train", "y_train")])
def test_npz(tmp_path, keys):
    np.savez(tmp_path / "a.npz", **dict(zip(keys, (IMAGES, LABELS), strict=True)))
    assert_holds_the_digits(tmp_path / "a.npz")


def test_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}, {}]))
    with pytest.raises(RootshiftError, match="cannot be read"):
        open_collection(tmp_path / "a.npz")


def test_arrays_past_the_limit_are_refused_from_their_header(tmp_path):
    (tmp_path / "a-ubyte").write_bytes(b"\0\0\x08\x03" + struct.pack(">3I", 10**6, 999, 999))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10**6, 999, 999), "u1", chunks=True)
    for name in ("a-ubyte", "a.h5"):
        with pytest.raises(RootshiftError, match="over the limit"):
            open_collection(tmp_path / name)


@given(arrays(np.uint8, array_shapes(min_dims=3, max_dims=3)), st.integers(1, 12))
def test_idx_reads_back_whole_or_not_at_all(tmp_path_factory, array, cut):
    file = tmp_path_factory.mktemp("idx") / "a-ubyte"
    file.write_bytes(idx(array))
    assert np.array_equal(read_arrays(file, None)[0], array)
    file.write_bytes(idx(array)[:-cut])
    with pytest.raises(RootshiftError):
        read_arrays(file, None)


@pytest.mark.parametrize(
    "data",
    [
        (IMAGES, LABELS),
        (IMAGES.astype(np.float32), LABELS.astype(float)),
        (torch.tensor(IMAGES)[:, None] / 255, torch.tensor(LABELS)),
        ([Image.fromarray(image) for image in IMAGES], LABELS.tolist()),
        torch.utils.data.TensorDataset(torch.tensor(IMAGES)[:, None] / 255, torch.tensor(LABELS)),
    ],
)
def test_python_objects(data):
    assert_holds_the_digits(data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Features([[0.0, 1.0], [np.nan, 1.0]]), "row 1 has non-finite"),
        ((IMAGES, [1, 2]), "5 items but labels"),
        (IMAGES / 64 - 2, "not be normalised"),
        ([], "is empty"),
        (3, "cannot read a int"),
    ],
)
def test_bad_objects(data, message):
    with pytest.raises(RootshiftError, match=message):
        open_collection(data)
