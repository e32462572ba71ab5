"""Deep, signed, float and many-band pixels give the picture that a viewer shows."""

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rootshift
from rootshift import RootshiftError, open_collection
from rootshift.data.items import NO_SCALE
from rootshift.engine.scaling import with_scales
from tests.support import pictures, pixels_of, run, scene, tiny_backbone

COLOUR = np.array(scene(np.random.default_rng(0), "red", size=(40, 24)))
COLOUR[0, :2] = [[0], [255]]
GREY = COLOUR[..., 0]
WIDE, WIDE_GREY = COLOUR.astype("u2"), GREY.astype("u2")
BANDS = np.dstack([WIDE_GREY * 3, WIDE[..., ::-1] * 16, WIDE_GREY])


def tiff(values, **options):
    return lambda file: tifffile.imwrite(file, values, **options)


def png(values):
    return lambda file: file.write_bytes(imagecodecs.png_encode(values))


def dicom(values, kind="MONOCHROME2", **elements):
    def write(file):
        image = pydicom.Dataset()
        image.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        image.set_pixel_data(values, kind, 8 * values.itemsize)
        image.update(elements)
        image.save_as(file, enforce_file_format=True)

    return write


def assert_shows(found, expected):
    assert np.abs(found - np.atleast_3d(expected)).max() <= 1


def after_8_bit_model(data, **options):
    return with_scales(open_collection(data, **options), kept=NO_SCALE)[0]


HOUNSFIELD = {"RescaleSlope": 2, "RescaleIntercept": -1000}
FILES = {
    "12-bit grey png": (png(WIDE_GREY * 16), GREY),
    "12-bit colour png": (png(WIDE * 16), COLOUR),
    "16-bit png with alpha": (png(np.dstack([WIDE, WIDE_GREY | 255]) * 257), COLOUR),
    "12-bit colour lzw": (tiff(WIDE * 16, compression="lzw"), COLOUR),
    "planar": (tiff(np.moveaxis(WIDE * 257, 2, 0), photometric="rgb"), COLOUR),
    "big-endian": (tiff(WIDE_GREY * 256, byteorder=">"), GREY),
    "white is zero": (tiff((255 - WIDE_GREY) * 257, photometric="miniswhite"), GREY),
    "dim 16 bits": (tiff(WIDE_GREY // 5 * 257), GREY // 5),
    "float": (tiff(COLOUR.astype("f4") / 255, photometric="rgb"), COLOUR),
    "float to 255": (tiff(GREY.astype("f4")), GREY),
    "turned": (tiff(np.rot90(WIDE_GREY * 16), extratags=[(274, "H", 1, 6)]), GREY),
    "channels": (
        tiff(
            np.moveaxis(COLOUR, 2, 0), ome=True, photometric="minisblack", metadata={"axes": "CYX"}
        ),
        COLOUR,
    ),
    "ct": (dicom(WIDE_GREY + 400, WindowCenter=56, WindowWidth=511, **HOUNSFIELD), GREY),
    "x-ray": (dicom((255 - WIDE_GREY) * 16, "MONOCHROME1"), GREY),
    "colour dicom": (dicom(COLOUR, "RGB"), COLOUR),
}


@pytest.mark.parametrize("kind", FILES)
def test_files_show_the_same_alone_and_after_an_8_bit_model(tmp_path, kind):
    write, expected = FILES[kind]
    write(tmp_path / "no-suffix")
    assert_shows(pixels_of(tmp_path), expected)
    assert_shows(pictures(after_8_bit_model(tmp_path)), expected)


@pytest.mark.parametrize("dtype", ["i8", "i4", "u2", "i2", "f8"])
def test_arrays_in_0_to_255_are_8_bit_whatever_their_type(dtype):
    assert_shows(pictures(after_8_bit_model(COLOUR[None].astype(dtype))), COLOUR)


@given(st.sampled_from([10, 12, 14, 16]), st.floats(0.13, 1))
def test_both_sides_share_one_scale_so_a_dimmer_side_stays_dimmer(bits, gain):
    bright = (GREY[None] / 255 * (2**bits - 1)).round()
    sides = (open_collection(values.astype("u2")) for values in (bright, bright * gain))
    source, target = with_scales(*sides)
    assert_shows(pictures(source), GREY)
    assert_shows(pictures(target), GREY * gain)
    later = open_collection((bright * gain).astype("u2"))
    assert_shows(pictures(*with_scales(later, kept=source.scale)), GREY * gain)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (WIDE_GREY * 256, WIDE_GREY * 16),
        (GREY, WIDE_GREY * 40),
        (GREY, GREY.astype("i2") - 100),
        (GREY, GREY / 64),
    ],
    ids=["16 and 12 bits", "14 bits or dim", "signed", "float to 4"],
)
def test_a_doubtful_scale_names_the_option_that_settles_it(source, target):
    with pytest.raises(RootshiftError, match="--window"):
        with_scales(open_collection(source[None]), open_collection(target[None]))
    chosen = open_collection(target[None], window=(target.min(), target.max()))
    assert_shows(pictures(with_scales(open_collection(source[None]), chosen)[1]), GREY)


@pytest.mark.parametrize("mean", [0.13, 0.5])
def test_normalised_images_are_refused_though_some_have_no_negative_value(mean):
    images = [(image / 255 - mean) / 0.3 for image in (GREY, GREY // 2 + 128, GREY // 3 + 128)]
    with pytest.raises(RootshiftError, match="must not be normalised"):
        pixels_of(images)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
def test_a_truncated_deep_tiff_is_never_padded(tmp_path, compression):
    tiff(WIDE * 16, compression=compression, rowsperstrip=4)(file := tmp_path / "a.tif")
    file.write_bytes(file.read_bytes()[:-900])
    with pytest.raises(RootshiftError, match="damaged"):
        pixels_of(tmp_path)


def test_a_hot_pixel_does_not_black_out_a_collection_in_silence():
    images = np.stack([WIDE_GREY * 16] * 5)
    images[0, 0, 0] = 60_000
    with pytest.raises(RootshiftError, match="--window"):
        pixels_of(images)
    images[:4, 0, 0] = 60_000
    assert "leaves 1 of them nearly blank" in with_scales(open_collection(images))[0].notes[0]


def test_a_models_scale_skips_what_exceeds_it_and_gives_way_to_other_types():
    kept = with_scales(open_collection(WIDE_GREY[None] * 16))[0].scale
    (found,) = with_scales(open_collection([WIDE_GREY * 16, WIDE_GREY * 200]), kept=kept)
    assert "4095 as white" in found.skipped[0].reason
    for other in (GREY.astype("i8"), GREY / 255):
        assert_shows(pictures(*with_scales(open_collection([other]), kept=kept)), GREY)


def test_signed_values_get_a_window_from_both_sides(tmp_path):
    for name, gain in (("a", 8), ("b", 4)):
        tifffile.imwrite(tmp_path / f"{name}.tif", GREY.astype("i2") * gain - 1000)
    source, target = with_scales(*(open_collection(tmp_path / f"{name}.tif") for name in "ab"))
    assert_shows(pictures(source), GREY)
    assert_shows(pictures(target), GREY / 2)
    assert "-1000 as black and 1040 as white" in source.notes[0]


def test_the_users_window_overrules_a_dicom_files_own(tmp_path):
    FILES["ct"][0](tmp_path / "a.dcm")
    assert_shows(pixels_of(tmp_path, window=(-200, 820)), GREY / 2)


@pytest.mark.parametrize(
    "write",
    [
        tiff(BANDS, planarconfig="contig", photometric="minisblack"),
        tiff(np.moveaxis(BANDS, 2, 0), planarconfig="separate", photometric="minisblack"),
        tiff(np.moveaxis(BANDS, 2, 0), imagej=True),
        tiff(BANDS),
    ],
)
def test_many_bands_must_be_chosen_among(tmp_path, write):
    write(tmp_path / "a.tif")
    assert_shows(pixels_of(tmp_path, bands=(4, 3, 2)), COLOUR)
    with pytest.raises(RootshiftError, match=r"has 5 bands; .* --bands"):
        pixels_of(tmp_path)


@pytest.mark.parametrize("name", ["a.tif", "deep.tif", "a.gif", "a.png", "a.dcm"])
def test_further_pages_are_reported(tmp_path, name):
    stack = np.stack([GREY, GREY // 2])
    if name == "a.dcm":
        dicom(stack)(tmp_path / name)
    else:
        first, second = map(Image.fromarray, stack * np.uint16(257) if "deep" in name else stack)
        first.save(tmp_path / name, save_all=True, append_images=[second])
    (collection,) = with_scales(open_collection(tmp_path))
    assert_shows(pictures(collection), GREY)
    assert collection.notes[0].startswith("Only the first page") and name in collection.notes[0]


def test_bands_chosen_for_one_side_do_not_reorder_an_rgb_image(tmp_path):
    tiff(COLOUR)(tmp_path / "a.tif")
    assert_shows(pixels_of([tmp_path / "a.tif", COLOUR], bands=(3, 2, 1)), COLOUR)
    assert_shows(pixels_of([tmp_path / "a.tif", COLOUR], bands=(2,)), COLOUR[..., 1])


def test_the_scale_is_part_of_the_cache_key():
    def features(white):
        items = open_collection(WIDE_GREY[None] * 16, window=(0, white))
        return rootshift.features(items, backbone=tiny_backbone()).values

    assert not np.allclose(features(4095), features(9000))


def test_a_model_keeps_each_sides_window_and_the_bands(source, target, tiny, model, tmp_path):
    for name, folder, gain in (("source", source, 8), ("target", target, 4)):
        for file in folder.rglob("*.png"):
            pixels = np.asarray(Image.open(file)).astype("i2") * gain - 1000
            (path := tmp_path / name / file.relative_to(folder)).parent.mkdir(
                exist_ok=True, parents=True
            )
            tiff(np.dstack([pixels, pixels]), planarconfig="contig")(path.with_suffix(".tif"))
    options = "--bands", "4,5,6", "--window", "-1000,1040", "--target-window", "-1000,20"
    sides = tmp_path / "source", tmp_path / "target"
    assert run("adapt", *sides, "--out", tmp_path / "model", *tiny, *options).code == 0
    ours, plain = (
        rootshift.predict(*job).to_frame()
        for job in ((tmp_path / "model", sides[1]), (model, target))
    )
    assert ours.label.equals(plain.label)
    assert np.allclose(ours.confidence, plain.confidence, atol=0.05)
