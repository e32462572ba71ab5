import numpy as np
import onnx
import onnx.parser
import pytest

from rootshift import Classifier, RootshiftError
from rootshift.classifier.checking import fit_to_source
from rootshift.classifier.user_model import open_user_model
from tests.support import CPU


def source_accuracy(classifier, names, *, order=None, absent=None):
    """Each image's shade is the place of its class in `names`."""
    places = np.array([n % len(names) for n in range(120) if n % len(names) != absent])
    pixels = np.broadcast_to(places[:, None, None, None], (len(places), 4, 4, 3)).astype("u1")
    sampled = sorted({names[place] for place in places})
    labels = np.array([sampled.index(names[place]) for place in places])
    model = open_user_model(
        Classifier(classifier, size=4, classes=order), sorted(names), CPU.device
    )
    fitted, _ = fit_to_source(model, sampled, pixels, labels)
    return (fitted.classify(pixels, sampled) == labels).mean()


def place(pixels):
    return pixels[:, 0, 0, 0].astype(int)


@pytest.mark.parametrize("absent", [None, 2])
@pytest.mark.parametrize(
    "names",
    [
        [str(n) for n in range(12)],
        sorted(str(n) for n in range(12)),
        [f"class{n}" for n in range(1, 13)],
        ["apple", "Banana", "cherry", "Date"],
    ],
)
def test_the_order_comes_from_the_whole_source(names, absent):
    assert source_accuracy(place, names, absent=absent) == 1
    assert source_accuracy(lambda p: np.eye(len(names))[place(p)], names, absent=absent) == 1


def test_a_class_may_be_given_as_its_own_number():
    assert source_accuracy(lambda pixels: place(pixels) + 1, ["1", "2", "3"]) == 1


def test_an_order_that_is_partly_wrong_is_refused_until_it_is_given(tmp_path):
    names = ["a", "b", "c", "d", "f", "e"]
    with pytest.raises(RootshiftError, match=r"answers e for f, f for e; .* --classes"):
        source_accuracy(place, names)
    (tmp_path / "classes.txt").write_bytes("\r\n".join(names).encode("utf-16"))
    assert source_accuracy(place, names, order=tmp_path / "classes.txt") == 1


def test_a_weak_classifier_is_not_taken_for_a_misordered_one():
    random = np.random.default_rng(0)

    def weak(pixels):
        return np.where(
            random.random(len(pixels)) < 0.3, place(pixels), random.integers(0, 6, len(pixels))
        )

    assert all(source_accuracy(weak, list("abcdef")) > 0.2 for _ in range(20))


@pytest.mark.parametrize(
    ("kind", "batch", "outputs"),
    [
        ("float16", "N", "float[N,3] flat"),
        ("float", "7", "float[7,3] flat"),
        ("double", "N", "float[N,3,1,1] scores"),
        ("float", "N", "float[N,3,4,4] pixels, float[N,3] flat"),
    ],
)
def test_onnx_classifiers(tmp_path, kind, batch, outputs):
    graph = f"""<ir_version: 8, opset_import: ["" : 17]>
    brightest ({kind}[{batch},3,4,4] x) => ({outputs}) {{
        pixels = Cast<to=1>(x)
        scores = GlobalAveragePool(pixels)
        flat = Flatten(scores)
    }}"""
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "a.onnx")
    labels = np.arange(20) % 3
    pixels = np.broadcast_to(255 * np.eye(3, dtype="u1")[labels, None, None], (20, 4, 4, 3))
    model = open_user_model(Classifier(tmp_path / "a.onnx"), "abc", CPU.device)
    assert (fit_to_source(model, "abc", pixels, labels)[1] == labels).all()
