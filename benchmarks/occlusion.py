"""One ResNet-18 occlusion map beside Captum, and the cost of `explain` in Captum's maps."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import argument_parser, print_table, run_command, seconds, timed
from benchmarks.peers import captum_occlusion
from benchmarks.planted_regions import SIZE, photos
from rootshift.domainness.occlusion import Occlusion
from rootshift.encoders.backbones import build_encoder
from rootshift.encoders.runtime import Runtime


def best_captum(encoder, image, runtime, dtype):
    """Captum at its best batch size, chosen on a coarser grid where a whole map is slow."""
    captum = partial(captum_occlusion, encoder.network, image, dtype=dtype)
    sizes = (2, 4, 8, 16, 32) if runtime.is_cpu else (128, 256, 512, 961)
    grid = {"square": 32, "stride": 32} if runtime.is_cpu else {}
    trials = {size: captum(at_once=size, **grid) for size in sizes}
    at_once = min(sizes, key=lambda size: seconds(trials[size], repeats=2))
    return captum(at_once=at_once), at_once


def compare_maps(pixels, runtime):
    encoder = build_encoder("resnet18", size=SIZE)
    image = encoder.normalise(torch.tensor(pixels)).contiguous().to(runtime.device)
    repeats = 1 if runtime.is_cpu else 10
    results = {}
    for name, dtype in (("as shipped", torch.float32), ("bf16, channels last", torch.bfloat16)):
        if dtype in (torch.float32, runtime.dtype):
            run, at_once = best_captum(encoder, image, runtime, dtype)
            results[f"Captum, {name}, {at_once} at once"] = timed(run, repeats=repeats)
    for name, dtype in (("fp32", torch.float32), ("default", runtime.dtype)):
        engine = partial(Occlusion(encoder, Runtime(runtime.device, dtype)), pixels)
        if name == "default":
            results["rootshift, first map, with its setup"] = timed(engine)
        results[f"rootshift, {name}"] = timed(engine, repeats=repeats)
    shipped, reference = next(iter(results.values()))
    print_table(
        ("One map", "Seconds", "Against Captum", "Largest error", "Correlation"),
        (
            (
                name,
                f"{time:.3g}",
                f"{shipped / time:.1f}x",
                f"{np.abs(values - reference).max():.1e}",
                f"{np.corrcoef(values.ravel(), reference.ravel())[0, 1]:.4f}",
            )
            for name, (time, values) in results.items()
        ),
    )
    return shipped


def explain_costs(office, captum_seconds):
    with tempfile.TemporaryDirectory() as scratch:
        pair = office / "amazon", office / "webcam"
        larger = [tenfold(folder, Path(scratch)) for folder in pair]
        runs = {
            "explain --quick": (*pair, "--quick"),
            "explain --quick, ten times the files": (*larger, "--quick"),
            "explain": pair,
        }
        for name, arguments in runs.items():
            cache = tempfile.mkdtemp(dir=scratch)
            time, peak = run_command("explain", *arguments, "--out", f"{cache}-out", cache=cache)
            yield name, f"{time:.0f}", f"{time / captum_seconds:.2f}", f"{peak / 1e9:.1f}"


def tenfold(folder, scratch):
    for file in folder.resolve().rglob("*.jpg"):
        (into := scratch / folder.name / file.parent.name).mkdir(parents=True, exist_ok=True)
        for copy in range(10):
            (into / f"{copy}-{file.name}").symlink_to(file)
    return scratch / folder.name


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--maps-only", action="store_true")
    args = parser.parse_args()
    office = args.data / "office31"
    pixels = np.asarray(photos(office / "webcam", 1, seed=0)[0])
    captum_seconds = compare_maps(pixels, Runtime.choose(args.device))
    if not args.maps_only:
        header = ("Empty cache", "Seconds", "In Captum's maps", "Peak GB")
        print_table(header, explain_costs(office, captum_seconds))


if __name__ == "__main__":
    main()
