"""Folder to features with DINOv2-small, beside the fastest runtimes at their usual precision.

It needs `pip install openvino`. Each peer is tried at several settings on a few photos, and timed
at its best. Exporting, compiling and a first batch are not timed. To limit the processor to AVX2,
pass `--float32` and set `ONEDNN_MAX_CPU_ISA=AVX2 ATEN_CPU_CAPABILITY=avx2`.
"""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import batched
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.preprocessing import normalize

import rootshift
from benchmarks.common import argument_parser, print_table, seconds, timed
from benchmarks.peers import Photos
from rootshift.encoders.dinov2 import DINOV2_SMALL
from rootshift.encoders.runtime import Runtime

CORES = torch.get_num_threads()
# Images in a batch, and batches at once. One at a time has all the cores.
SETTINGS = (1, CORES), (8, CORES), (8, 1)
TRIAL = 32


def network():
    return timm.create_model(DINOV2_SMALL, pretrained=True, num_classes=0, img_size=224).eval()


@cache
def exported(scratch, batch):
    file = f"{scratch}/{batch}.onnx"
    example = (torch.zeros(batch, 3, 224, 224),)
    torch.onnx.export(network(), example, file, input_names=["images"], verbose=False)
    return file


def with_openvino(scratch, dtype, batch, streams):
    import openvino

    precision = "bf16" if dtype == torch.bfloat16 else "f32"
    settings = {"NUM_STREAMS": streams, "INFERENCE_PRECISION_HINT": precision}
    compiled = openvino.Core().compile_model(exported(scratch, batch), "CPU", settings)
    requests = [compiled.create_infer_request() for _ in range(streams)]

    def run(images):
        request = requests.pop()
        features = request.infer([images.numpy()])[0]
        requests.append(request)
        return features

    return run


def with_onnx_runtime(scratch, dtype, batch, streams):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES // streams
    session = onnxruntime.InferenceSession(exported(scratch, batch), options)
    return lambda images: session.run(None, {"images": images.numpy()})[0]


def with_timm(scratch, dtype, batch, streams, *, compiles):
    module = network().to(dtype)
    if compiles:
        module = torch.compile(module, options={"freezing": True}, dynamic=False)
    return torch.no_grad()(lambda images: module(images.to(dtype)).float().numpy())


PEERS = {
    "OpenVINO": (with_openvino, SETTINGS),
    "ONNX Runtime, float32": (with_onnx_runtime, SETTINGS),
    "timm, compiled": (partial(with_timm, compiles=True), SETTINGS[2:]),
    "timm": (partial(with_timm, compiles=False), SETTINGS[1:]),
}


def peer_features(run, batch, streams, files):
    """Each stream decodes its own batches."""
    photos = Photos(files)

    def work(rows):
        return run(torch.stack([photos[row] for row in rows]))

    threads = partial(torch.set_num_threads, CORES // streams)
    with ThreadPoolExecutor(streams, initializer=threads) as pool:
        features = np.concatenate([*pool.map(work, batched(range(len(files)), batch, strict=True))])
    torch.set_num_threads(CORES)
    return features


def at_its_best(make, settings, files):
    tried = [partial(peer_features, make(*setting), *setting) for setting in settings]
    for features in tried:
        features(files[:8])
    return min(tried, key=lambda features: seconds(partial(features, files[:TRIAL])))


def rows(args, scratch):
    os.environ["ROOTSHIFT_CACHE"] = scratch
    photos = sorted(args.data.glob("office31/*/*/*.jpg"))
    first, *files = np.random.default_rng(0).permutation(photos)[: 1 + args.images // 8 * 8]
    engine = rootshift.Engine("cpu")
    if args.float32:
        engine.runtime = replace(engine.runtime, dtype=torch.float32)
    rootshift.features(first, engine=engine)
    our_time, ours = timed(lambda: rootshift.features(files, engine=engine).values)
    yield "rootshift", f"{len(files) / our_time:.1f}", "", ""
    dtype = torch.float32 if args.float32 else Runtime.choose("cpu").dtype
    for name, (make, settings) in PEERS.items():
        features = at_its_best(partial(make, scratch, dtype), settings, files)
        time, theirs = timed(partial(features, files))
        cosine = (normalize(ours) * normalize(theirs)).sum(axis=1).mean()
        yield name, f"{len(files) / time:.1f}", f"{time / our_time:.2f}x", f"{cosine:.4f}"


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--images", type=int, default=400)
    parser.add_argument("--float32", action="store_true", help="never use bfloat16")
    with tempfile.TemporaryDirectory() as scratch:
        header = "Runtime", "Images a second", "Our speed", "Mean cosine to ours"
        print_table(header, rows(parser.parse_args(), str(Path(scratch))))
