import gzip
import struct
import zipfile

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from rootshift import Features, RootshiftError, open_collection
from rootshift.data.sources.arrays import read_arrays
from tests.support import pixels_of, scene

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
    assert (pixels_of(collection)[..., 0] == IMAGES).all()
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
        list(zip(IMAGES, LABELS, strict=True)),
        (IMAGES.astype(np.int64), LABELS[:, None]),
        (IMAGES.astype(np.uint16), np.eye(4)[LABELS]),
        (list(IMAGES.astype(np.float32)), ["3", "1.0", "03", "0", "1"]),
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


def test_very_many_tiny_rows_are_refused_from_the_header(tmp_path):
    header = {"descr": "|u1", "fortran_order": False, "shape": (10**8, 1, 1)}
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as stream:
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(RootshiftError, match="100,000,000 items, over the limit"):
        open_collection(tmp_path / "a.npz")


@pytest.mark.parametrize("width", [64, 384, 1024])
@pytest.mark.parametrize("kind", ["unit", "signed", "sparse", "spectra"])
def test_embeddings_are_never_taken_for_small_images(tmp_path, width, kind):
    noise = np.random.default_rng(0).standard_normal((30, width))
    values = {
        "unit": np.abs(noise) / 5,
        "signed": noise,
        "sparse": noise.clip(0),
        "spectra": np.sin(np.arange(width) * 2 / np.sqrt(width) + noise[:, :1]) + 1,
    }[kind]
    np.savez(tmp_path / "a.npz", x=values, y=np.arange(30) % 2)
    np.save(tmp_path / "a.npy", values)
    assert all(open_collection(tmp_path / name).holds_features for name in ("a.npz", "a.npy"))


def test_flat_float_rows_that_look_like_pictures_are_images(tmp_path):
    random = np.random.default_rng(0)
    rows = [np.asarray(scene(random, "red", (16, 16)).convert("F")).ravel() / 256 for _ in range(9)]
    np.savez(tmp_path / "a.npz", x=rows)
    np.savez(tmp_path / "b.npz", embeddings=rows)
    assert not open_collection(tmp_path / "a.npz").holds_features
    assert open_collection(tmp_path / "b.npz").holds_features
