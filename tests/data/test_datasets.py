import io
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

import rootshift
from rootshift import RootshiftError, open_collection
from tests.support import encoded, pixels_of, tiny_backbone, write_files

IMAGES = np.random.default_rng(0).integers(0, 256, (70, 8, 8, 3), dtype=np.uint8)


class OneHandle(torch.utils.data.Dataset):
    """It seeks in one file, fills one buffer, and works only on the thread that made it."""

    def __init__(self):
        self._file, self._buffer = io.BytesIO(IMAGES.tobytes()), np.empty_like(IMAGES[0])
        self._thread = threading.get_ident()

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, row):
        assert threading.get_ident() == self._thread
        self._file.seek(row * self._buffer.size)
        self._file.readinto(self._buffer)
        return {"image": self._buffer, "label": torch.tensor([row % 2])}


def test_a_dataset_is_read_on_the_callers_thread_alone():
    found, expected = (
        rootshift.features(data, backbone=tiny_backbone(224)) for data in (OneHandle(), IMAGES)
    )
    assert np.allclose(found.values, expected.values, atol=1e-5)
    assert found.labels == ("0", "1") * 35
    assert (pixels_of(OneHandle()) == IMAGES).all()


def test_the_labels_are_those_that_the_dataset_yields(tmp_path):
    class Relabelled(ImageFolder):
        def __getitem__(self, row):
            return super().__getitem__(row)[0], 2 - row

    write_files(tmp_path, "a/1.png", "b/1.png", "c/1.png")
    assert open_collection(ImageFolder(tmp_path)).labels == ("a", "b", "c")
    merged = ImageFolder(tmp_path, target_transform=lambda label: int(label > 0))
    assert open_collection(merged).labels == ("0", "1", "1")
    assert open_collection(Relabelled(tmp_path)).labels == ("2", "1", "0")


def test_a_broken_image_in_a_dataset_is_skipped(tmp_path, model):
    (write_files(tmp_path, "a/1.png", "a/2.png") / "a/3.png").write_bytes(b"")
    found = rootshift.predict(model, ImageFolder(tmp_path))
    assert (len(found.labels), [file.path for file in found.skipped]) == (2, ["2"])


@pytest.mark.parametrize(
    "data",
    [
        torch.utils.data.TensorDataset(torch.tensor(IMAGES), torch.tensor(IMAGES[..., 0])),
        (IMAGES, np.full((70, 2), 0.5)),
        (IMAGES[:2], [{"boxes": []}, {"boxes": [1]}]),
        (IMAGES[:2], [[1], [1, 2]]),
    ],
)
def test_masks_boxes_and_several_labels_are_not_classes(data):
    with pytest.raises(RootshiftError, match="not one class for each item"):
        open_collection(data).only_labelled()


def test_image_bytes():
    files = [encoded(Image.fromarray(image)) for image in IMAGES[:3]]
    given = [files[0], io.BytesIO(files[1]), {"bytes": files[2], "path": None}]
    assert (pixels_of(given) == IMAGES[:3]).all()
    assert (pixels_of(files[0]) == IMAGES[:1]).all()
    assert len(open_collection((files[0], files[1]))) == 2


class HubDataset:
    """The parts of `datasets.Dataset` that are read."""

    column_names = ("photo", "label")

    def __init__(self):
        names = SimpleNamespace(names=["pen", "mug"])
        self.features = {"photo": type("Image", (), {})(), "label": names}

    def with_format(self, _):
        return self

    def __len__(self):
        return 3

    def __getitem__(self, key):
        return [1, 0, -1] if key == "label" else {"photo": Image.fromarray(IMAGES[key])}


def test_a_hugging_face_dataset_has_its_class_names():
    assert open_collection(HubDataset()).labels == ("mug", "pen", None)
    assert (pixels_of(HubDataset()) == IMAGES[:3]).all()
    with pytest.raises(RootshiftError, match="one of its parts: train, test"):
        open_collection({"train": HubDataset(), "test": HubDataset()})
