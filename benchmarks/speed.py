"""Starting, extracting features and training, beside their peers, with peak memory.

Each run is a new process. `--scale 0.1` gives a quick look.
"""

import itertools
import os
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from sklearn.preprocessing import normalize
from torch.utils.flop_counter import FlopCounterMode

import rootshift
from benchmarks import training_step
from benchmarks.common import (
    argument_parser,
    print_table,
    run_call,
    run_command,
    run_python,
    seconds,
)
from benchmarks.photos import write_photos
from rootshift.encoders.backbones import SHORT_NAMES, build_encoder
from rootshift.encoders.runtime import Runtime

# Backbone, images, and whether they are 12-megapixel photos.
FEATURE_CASES = (
    ("dinov2-small", 50, False),
    ("dinov2-small", 1000, False),
    ("dinov2-small", 50, True),
    ("dinov2-small", 300, True),
    ("resnet18", 10_000, False),
)
PARTS = ("start-up", "features", "one-image", "streaming", "training")


def matrix_product_rate(runtime):
    square = torch.randn(2048, 2048, dtype=runtime.dtype)
    return 2 * 2048**3 / seconds(lambda: square @ square, repeats=5)


def operations_an_image(backbone):
    encoder = build_encoder(backbone)
    # The plain kernel is the only attention that the counter knows on a CPU.
    with (
        FlopCounterMode(display=False) as counter,
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
    ):
        encoder(torch.zeros(1, 1, 224, 224, 3))
    return counter.get_total_flops()


def feature_rows(args, scratch):
    best_rate = matrix_product_rate(Runtime.choose("cpu"))
    for number, (backbone, count, large) in enumerate(FEATURE_CASES):
        count = count if count <= 50 else round(count * args.scale)
        domain = args.data / "office31" / ("dslr" if large else "amazon")
        folder = write_photos(domain, scratch / f"features-{number}", count, large=large)
        plain = f"timm_features(sorted(Path({folder!r}).rglob('*.jpg')), {SHORT_NAMES[backbone]!r}"
        ours = f"rootshift.features({folder!r}, backbone={backbone!r}, device='cpu').values"
        save = f"numpy.save({str(scratch)!r} + '/%s.npy', result)"
        if not number:  # Whichever ran first would also pay for reading the libraries from disk.
            for call in (ours, f"{plain})", f"{plain}, bfloat16=True)"):
                run_call("features", call, tempfile.mkdtemp(dir=scratch))
        cache = tempfile.mkdtemp(dir=scratch)
        time, peak = run_call("features", ours, cache, save % "ours")
        warm, _ = run_call("features", ours, cache)
        peer, peer_peak = run_call("features", f"{plain})", cache, save % "peer")
        peer_bf16, _ = run_call("features", f"{plain}, bfloat16=True)", cache)
        vectors = [normalize(np.load(scratch / f"{name}.npy")) for name in ("ours", "peer")]
        yield (
            f"{backbone}, {count:,} {'of 12 MP' if large else 'thumbnails'}",
            *(f"{time:.1f}", f"{warm:.1f}", f"{peer / time:.1f}x", f"{peer_bf16 / time:.1f}x"),
            f"{count * operations_an_image(backbone) / time / best_rate:.0%}",
            f"{(vectors[0] * vectors[1]).sum(axis=1).mean():.4f}",
            f"{peak / 1e9:.1f} / {peer_peak / 1e9:.1f}",
        )


def one_image_row(args, scratch):
    """`predict` on a new photo each time, beside the same network on pixels that are ready."""
    photos = args.data / "office31"
    source, target = (rootshift.open_collection(photos / name) for name in ("dslr", "webcam"))
    with mock.patch.dict(os.environ, ROOTSHIFT_CACHE=str(scratch / "one-image")):
        engine = rootshift.Engine("cpu")
    folder, files = scratch / "model", sorted(photos.glob("amazon/*/*.jpg"))[::50]
    samples = (side.sample(150, seed=0) for side in (source, target))
    model = rootshift.adapt(*samples, folder, backbone="dinov2-small", engine=engine).model
    network = model.extractor.for_inference(engine.runtime)
    pixels = torch.zeros(1, 1, 224, 224, 3, dtype=torch.uint8)
    times = [
        (
            seconds(partial(rootshift.predict, folder, file, engine=engine)),
            seconds(torch.inference_mode()(partial(network, pixels))),
        )
        for file in files
    ]
    call, forward = np.median(times, axis=0)
    return f"{1000 * call:.0f}", f"{1000 * forward:.0f}", f"{call / forward:.2f}"


def start_up_rows(args, scratch):
    """One new photo, with the default backbone. Each time is the shortest of five."""
    source = write_photos(args.data / "office31" / "dslr", scratch / "few", 30)
    model, index, cache = (scratch / name for name in ("small-model", "small-index", "cache"))
    run_command("adapt", source, source, "--out", model, cache=cache)
    run_command("index", source, "--out", index, "--model", model, cache=cache)
    photos = iter(sorted(args.data.glob("office31/amazon/mug/*.jpg")))
    commands = {
        "`import torch`": lambda: run_python("-c", "import torch", cache=cache),
        "`--help`": lambda: run_command("--help", cache=cache),
        "`predict`": lambda: run_command(
            "predict", model, next(photos), "--out", scratch / "one.csv", cache=cache
        ),
        "`search`": lambda: run_command("search", index, next(photos), cache=cache),
    }
    times = np.min([[run()[0] for run in commands.values()] for _ in range(5)], axis=0)
    return ((n, f"{t:.2f}", f"{t / times[0]:.2f}") for n, t in zip(commands, times, strict=True))


def streaming_rows(args, scratch):
    """A wide backbone on tiny inputs, so that held features would show and the run is short."""
    folders = [
        write_photos(args.data / "office31" / "amazon", scratch / f"stream-{count}", count)
        for count in (100, 10_000, 100_000)
    ]
    model, cache = scratch / "wide-model", scratch / "cache"
    backbone = "--backbone", "resnet18", "--size", 32, "--method", "none"
    run_command("adapt", folders[0], folders[0], "--out", model, *backbone, cache=cache)
    for verb, ray in itertools.product(("predict", "index"), ((), ("--ray", "local"))):
        out = ("--out", scratch / verb)
        given = [(model, f) if verb == "predict" else (f, "--model", model) for f in folders[1:]]
        peaks = (run_command(verb, *inputs, *out, *ray, cache=cache)[1] for inputs in given)
        yield " ".join((verb, *ray)), *(f"{peak / 1e9:.2f}" for peak in peaks)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scale", type=float, default=1, help="of the larger feature cases")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "start-up" in args.parts:
            print_table(("Command", "Seconds", "Ratio"), start_up_rows(args, Path(scratch)))
        if "streaming" in args.parts:
            header = "Peak GB of the starting process", "10,000 images", "100,000 images"
            print_table(header, streaming_rows(args, Path(scratch)))
        if "features" in args.parts:
            header = ("Folder to features", "Seconds", "Rerun", "Against timm", "Given bf16")
            header += ("Of the matrix rate", "Mean cosine", "Peak GB, ours / timm")
            print_table(header, feature_rows(args, Path(scratch)))
        if "one-image" in args.parts:
            header = "A repeated call, ms", "The forward pass, ms", "Ratio"
            print_table(header, [one_image_row(args, Path(scratch))])
        if "training" in args.parts:  # Last, as a child process inherits this one's peak memory.
            print_table(training_step.HEADER, training_step.rows(args.data, Runtime.choose("cpu")))


if __name__ == "__main__":
    main()
