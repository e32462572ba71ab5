"""Opening a large collection in each form, and features from an archive or a parquet file."""

import io
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from torchvision.datasets import ImageFolder

import rootshift
from benchmarks.common import argument_parser, print_table, run_call, seconds, timed
from benchmarks.photos import as_large_photo, write_photos

CLASSES = 100
PARTS = ("opening", "features", "formats")


def opening_rows(root, count):
    """The files are empty, since opening a collection reads none."""
    paths = [f"images/class{n % CLASSES}/{n:07d}.jpg" for n in range(count)]
    table = pd.DataFrame({"path": paths, "label": [path.split("/")[1] for path in paths]})
    for name in set(table.label):
        (root / "images" / name).mkdir(parents=True)
    for path in paths:
        (root / path).touch()
    table.to_csv(root / "table.csv", index=False)
    table.to_csv(root / "list.txt", sep=" ", header=False, index=False)
    table.assign(path=[Path(path).stem for path in paths]).to_csv(root / "ids.csv", index=False)
    forms = {
        "a folder": root / "images",
        "a CSV table": root / "table.csv",
        "a list file": root / "list.txt",
        "a table of bare ids": root / "ids.csv",
        "a DataFrame": table,
        "a Python list, with labels": (paths, list(table.label)),
        "a zip": shutil.make_archive(root / "images", "zip", root / "images"),
    }
    peer = seconds(partial(ImageFolder, root / "images"), repeats=3)
    for name, data in forms.items():
        image_root = None if isinstance(data, str | Path) else root
        opening = partial(rootshift.open_collection, data, image_root=image_root)
        time, collection = timed(opening, repeats=3)
        assert (len(collection), len(collection.classes)) == (count, CLASSES)
        yield name, f"{time:.1f}"
    yield "torchvision's ImageFolder, which checks less", f"{peer:.1f}"


def feature_rows(args, root):
    """Each run is a new process with an empty cache."""
    folder = Path(write_photos(args.data / "office31" / "amazon", root / "photos", args.photos))
    files = sorted(folder.glob("*/*"))
    cells = [{"bytes": file.read_bytes(), "path": file.name} for file in files]
    table = pd.DataFrame({"image": cells, "label": [file.parent.name for file in files]})
    table.to_parquet(root / "photos.parquet")
    forms = {"folder": folder, "parquet": root / "photos.parquet"}
    forms |= {kind: shutil.make_archive(folder, kind, folder) for kind in ("zip", "gztar")}
    runs = {name: [] for name in forms}
    for _ in range(2):
        for name, data in forms.items():
            call = f"rootshift.features({str(data)!r}, backbone='resnet18', device='cpu')"
            runs[name].append(run_call("features", call, tempfile.mkdtemp(dir=root)))
    for name, found in runs.items():
        time, peak = min(found)
        yield name, f"{time:.1f}", f"{time / min(runs['folder'])[0]:.2f}", f"{peak / 1e9:.2f}"


def format_rows(args, root):
    """JPEG files beside lossless copies of their pixels."""
    files = sorted((args.data / "office31" / "dslr").glob("*/*.jpg"))[::12][:40]
    random = np.random.default_rng(0)
    sets = {
        "DSLR photos of 1 MP": [file.read_bytes() for file in files],
        "The same, enlarged to 12 MP": [as_large_photo(file, random) for file in files],
    }
    os.environ["ROOTSHIFT_CACHE"] = str(root / "cache")
    for name, jpegs in sets.items():
        copies = [Image.open(io.BytesIO(content)).convert("RGB") for content in jpegs]
        ours, theirs = (rootshift.features(side).values for side in (jpegs, copies))
        cosines = (ours * theirs).sum(1) / np.linalg.norm(ours, axis=1)
        cosines /= np.linalg.norm(theirs, axis=1)
        found = rootshift.explain(jpegs, copies, quick=True, maps=0)
        yield name, f"{cosines.mean():.4f} / {cosines.min():.4f}", f"{found.shift.auc:.2f}"


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--items", type=int, default=200_000, help="to open")
    parser.add_argument("--photos", type=int, default=1500, help="to compute features of")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "opening" in args.parts:
            header = f"{args.items:,} items as", "Seconds"
            print_table(header, opening_rows(Path(scratch), args.items))
        if "features" in args.parts:
            header = "Features from", "Seconds", "Against the folder", "Peak GB"
            print_table(header, feature_rows(args, Path(scratch)))
        if "formats" in args.parts:
            header = "JPEG against lossless", "Cosine, mean / lowest", "AUC"
            print_table(header, format_rows(args, Path(scratch)))


if __name__ == "__main__":
    main()
