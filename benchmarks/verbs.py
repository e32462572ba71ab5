"""The time of each verb, as a command and again in Python, on small and large inputs."""

import tempfile
from pathlib import Path

import rootshift
from benchmarks import user_models as users
from benchmarks.common import argument_parser, print_table, run_call, run_command
from benchmarks.photos import write_photos
from rootshift.encoders.runtime import Runtime

# Images on both sides together, and whether they are 12-megapixel photos.
INPUTS = {"50": (50, False), "1000": (1000, False), "10000": (10_000, False), "12mp": (50, True)}
METHODS = "network", "finetune", "levels"
ARCHITECTURE, STEPS = "mobilenetv3_small_100", 30


def calls(source, target, out, args):
    """Each is a verb, its arguments and its options. Later ones read what earlier ones wrote."""
    model, backbone = f"{out}/model", {"backbone": args.backbone}
    yield "explain", (source, target), {"out": f"{out}/report", **backbone}
    yield "adapt", (source, target), {"out": model, **backbone}
    yield "predict", (model, target), {"out": f"{out}/predictions.csv"}
    yield "evaluate", (model, target), {"gallery": source}
    yield "index", (source,), {"out": f"{out}/index", "model": model}
    yield "search", (f"{out}/index", target), {}
    yield "monitor", (source, target), {"out": f"{out}/watch", **backbone}
    yield "export", (model,), {"onnx": f"{out}/model.onnx"}
    yield "repair", (source, target), {"out": f"{out}/repaired", "teacher": model, "steps": STEPS}
    for method in args.methods:
        yield "adapt", (source, target), {"method": method, "out": f"{out}/{method}", **backbone}


def own_classifier(source, file):
    """A network for `repair`, as the command's flags and as Python."""
    collection = rootshift.open_collection(source).sample(500, seed=0)
    users.save(users.trained(collection, ARCHITECTURE, Runtime.choose("cpu")), file)
    flags = "--classifier", file, "--architecture", ARCHITECTURE, "--classifier-size", users.SIZE
    return flags, f"classifier=rootshift.Classifier({file!r}, {ARCHITECTURE!r}, {users.SIZE})"


def rows(args, name, out):
    """The command runs first and fills the cache, so Python's time is that of a rerun."""
    count, large = INPUTS[name]
    source, target = (
        write_photos(args.data / "office31" / side, Path(out, side), count // 2, large=large)
        for side in ("amazon", "webcam")
    )
    cache = f"{out}/cache"
    for verb, arguments, options in calls(source, target, out, args):
        own, stated = (
            own_classifier(source, f"{out}/own.safetensors") if verb == "repair" else ((), "")
        )
        flags = (part for option, value in options.items() for part in (f"--{option}", value))
        command, peak = run_command(verb, *arguments, *flags, *own, cache=cache)
        rerun, _ = run_call(
            verb, f"rootshift.{verb}(*{arguments!r}, **{options!r}, {stated})", cache
        )
        title = f"{verb} {options.get('method', '')}".strip()
        yield title, f"{command:.1f}", f"{rerun:.1f}", f"{peak / 1e9:.1f}"


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=[*INPUTS])
    parser.add_argument("--backbone", default="resnet18")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=[], help="also of adapt")
    args = parser.parse_args()
    for name in args.inputs:
        with tempfile.TemporaryDirectory() as scratch:
            header = name, "Command, s", "Python rerun, s", "Peak GB"
            print_table(header, rows(args, name, scratch))
