"""Plant causes in one half of a collection; see whether they are named, and rightly costed."""

import time
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import RidgeClassifier
from sklearn.preprocessing import normalize

from benchmarks.common import compute_parser, in_parallel, print_table
from benchmarks.planted_causes import CLASSES_KEPT, LEVELS, PLANTING_ORDER, WAYS, saved_as_jpeg
from rootshift.diagnosis.causes import Sample, cause_cost, find_causes
from rootshift.diagnosis.detection import mean_looks
from rootshift.diagnosis.masks import object_masks, show_one_object
from rootshift.domainness.local_features import IMAGE_SIZE, LocalFeatures
from rootshift.encoders.backbones import build_encoder
from rootshift.encoders.runtime import Runtime
from rootshift.engine.engine import Engine

MODELS = ("dinov2-small", "resnet18")
POOL = 900  # photos of a collection that the trials draw from
SAVED_QUALITY = 92
PAIRS_PER_BASE = 15
NULLS_PER_BASE = 10
BATCH = 25


@dataclass(frozen=True)
class Planting:
    cause: str
    way: int
    level: str

    def __str__(self) -> str:
        way = WAYS[self.cause][self.way].label if self.cause in WAYS else "subset"
        return f"{self.cause} ({way}, {self.level})"


@dataclass(frozen=True)
class Trial:
    base: str
    plantings: tuple[Planting, ...]
    seed: int


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    named: list[str]
    # For each model: the true loss, and the loss predicted from other images and from the same.
    losses: dict[str, tuple[float, float, float]]
    seconds: float


@cache
def network(name, device):
    return build_encoder(name).for_inference(Runtime.choose(device))


@torch.inference_mode()
def embed(pixels, name, device):
    encoder = network(name, device)
    batches = torch.from_numpy(pixels)[:, None].split(BATCH)
    return torch.cat([encoder(batch.to(encoder.mean.device)).cpu() for batch in batches]).numpy()


@torch.inference_mode()
def dinov2_pass(pixels, device):
    """The class tokens and the grids of patch features."""
    encoder = network(MODELS[0], device)
    batches = (batch.to(encoder.mean.device) for batch in torch.from_numpy(pixels).split(BATCH))
    tokens = [encoder.network.forward_features(encoder.normalise(b)).half().cpu() for b in batches]
    stacked = torch.cat(tokens).numpy()
    return stacked[:, 0].astype(np.float32), stacked[:, 1:].reshape(len(pixels), 16, 16, -1)


@cache
def embedders(device):
    engine = Engine(device)
    extractor = LocalFeatures(engine.encoder("resnet18", size=IMAGE_SIZE))
    return {
        "embed": partial(embed, name=MODELS[0], device=device),
        "embed_looks": partial(mean_looks, extractor=extractor, engine=engine),
    }


@cache
def photos(data, base):
    """Paths and labels."""
    folder = data / "office31" / base
    names = sorted(path.name for path in folder.iterdir())
    paths = np.random.default_rng(0).permutation(sorted(folder.glob("*/*")))[:POOL]
    return paths, np.array([names.index(path.parent.name) for path in paths])


def view(images, device):
    """What `explain` takes from each image, once it has been saved as a file."""
    rows = []
    for image in images:
        saved = saved_as_jpeg(image, SAVED_QUALITY)
        left, top = ((length - 96) // 16 * 8 for length in saved.size)
        detail = saved.crop((left, top, left + 96, top + 96))
        rows.append((saved.resize((224, 224), Image.BICUBIC), detail, saved.size))
    pixels, details, sizes = (np.stack(column) for column in zip(*rows, strict=True))
    pooled, patches = dinov2_pass(pixels, device)
    return {
        "pixels": pixels,
        "details": details,
        "sizes": sizes,
        "pooled": pooled,
        "patches": patches,
    }


@cache
def clean_views(data, base, device):
    return view((Image.open(path).convert("RGB") for path in photos(data, base)[0]), device)


def pick(views, rows):
    return {name: values[rows] for name, values in views.items()}


def fit_classifier(features, labels):
    ridge = RidgeClassifier(alpha=0.3).fit(normalize(features), labels)
    return lambda others: ridge.predict(normalize(others))


def as_samples(source, target, labels):
    both = (np.concatenate([source[key], target[key]]) for key in ("patches", "pixels"))
    masks = np.split(object_masks(*both), [len(labels)])
    if not show_one_object(*masks):
        masks = [np.ones_like(side) for side in masks]
    classes = (labels, fit_classifier(source["pooled"], labels)(target["pooled"]))
    return [
        Sample(s["pixels"], s["details"], s["pooled"], m, np.arange(len(m)), c, s["sizes"])
        for s, m, c in zip((source, target), masks, classes, strict=True)
    ]


def planted(path, plantings, random):
    image = Image.open(path).convert("RGB")
    for planting in plantings:
        image = WAYS[planting.cause][planting.way].plant(image, planting.level, random)
    return image


def run_trial(trial, *, data, images, device, costs):
    random = np.random.default_rng(trial.seed)
    paths, labels = photos(data, trial.base)
    clean = clean_views(data, trial.base, device)
    order = random.permutation(len(paths))
    count = min(images, len(order) // 3)
    source_rows, held_out, rest = np.split(order, [count, 2 * count])
    looks = [planting for planting in trial.plantings if planting.cause != "class_mix"]
    target_rows = rest[:count]
    for planting in set(trial.plantings) - set(looks):
        classes = random.permutation(labels.max() + 1)
        kept = classes[: round(CLASSES_KEPT[planting.level] * len(classes))]
        others = np.concatenate([rest, held_out])
        target_rows = others[np.isin(labels[others], kept)][:count]
    source, target = pick(clean, source_rows), pick(clean, target_rows)
    if looks:
        target = view((planted(path, looks, random) for path in paths[target_rows]), device)

    samples = as_samples(source, target, labels[source_rows])
    start = time.process_time()
    findings = find_causes(*samples, **embedders(device), seed=trial.seed)
    causes = {cause.name: cause for cause in findings.causes}
    seconds = time.process_time() - start

    losses = {}
    if costs and len(trial.plantings) == len(looks) == 1 and looks[0].cause in causes:
        tested = [(rows, pick(clean, rows)) for rows in (held_out, target_rows)]
        masks = [object_masks(views["patches"], views["pixels"]) for _, views in tested]
        for model in MODELS:
            features = clean_features(data, trial.base, model, device)
            decide = fit_classifier(features[source_rows], labels[source_rows])

            def classify(pixels, model=model, decide=decide):
                return decide(embed(pixels, model, device))

            found = [
                cause_cost(
                    causes[looks[0].cause],
                    *(views["pixels"], mask, labels[rows], classify),
                    clean_predictions=decide(features[rows]),
                )
                for (rows, views), mask in zip(tested, masks, strict=True)
            ]
            before = np.mean(decide(features[target_rows]) == labels[target_rows])
            after = np.mean(classify(target["pixels"]) == labels[target_rows])
            if all(found):
                losses[model] = (before - after, *(cost.lost for cost in found))
    return Outcome(trial, list(causes), losses, seconds)


@cache
def clean_features(data, base, model, device):
    views = clean_views(data, base, device)
    return views["pooled"] if model == MODELS[0] else embed(views["pixels"], model, device)


def trials(bases, seed):
    random = np.random.default_rng(seed)
    ways = {**{cause: len(options) for cause, options in WAYS.items()}, "class_mix": 1}
    for base in bases:
        plans = [
            (Planting(cause, way, level),)
            for cause, count in ways.items()
            for way in range(count)
            for level in LEVELS
        ]
        pairs = random.permutation(list(combinations(PLANTING_ORDER, 2)))[:PAIRS_PER_BASE]
        plans += [
            tuple(Planting(c, random.integers(ways[c]), random.choice(LEVELS)) for c in pair)
            for pair in pairs.tolist()
        ]
        for plantings in plans + [()] * NULLS_PER_BASE:
            yield Trial(base, plantings, int(random.integers(2**31)))


def is_right(outcome):
    wanted = {planting.cause for planting in outcome.trial.plantings}
    if not wanted:
        return not outcome.named
    return wanted <= set(outcome.named[: 1 if len(wanted) == 1 else 3])


def tally(flags):
    return f"{sum(flags)}/{len(flags)} ({np.mean(flags):.0%})" if flags else "-"


def summary(name, outcomes):
    alone = [set(o.named) == {p.cause for p in o.trial.plantings} for o in outcomes]
    row = [name, tally([is_right(outcome) for outcome in outcomes]), tally(alone)]
    for model in MODELS:
        losses = 100 * np.array([o.losses[model] for o in outcomes if model in o.losses])
        if len(losses):
            other, same = np.abs(losses[:, 1:] - losses[:, :1]).mean(axis=0)
            row.append(f"{losses[:, 0].mean():.1f} / {other:.1f} / {same:.1f}")
        else:
            row.append("-")
    return row


def real_pair(*, data, images, device, source="amazon", target="webcam"):
    views = [pick(clean_views(data, base, device), slice(images)) for base in (source, target)]
    samples = as_samples(*views, photos(data, source)[1][:images])
    findings = find_causes(*samples, **embedders(device))
    rows = [(cause.name, f"{cause.share:.2f}", cause.direction) for cause in findings.causes]
    return [*rows, ("unexplained", f"{findings.unexplained:.2f}", "")]


def report(outcomes):
    kinds = defaultdict(list)
    for outcome in outcomes:
        kinds[len(outcome.trial.plantings)].append(outcome)
    rows = [
        summary(cause, [o for o in kinds[1] if o.trial.plantings[0].cause == cause])
        for cause in (*WAYS, "class_mix")
    ]
    rows += [
        summary("**one cause: ranked first**", kinds[1]),
        summary("**two causes: both in the top three**", kinds[2]),
        summary("**no cause: none named**", kinds[0]),
    ]
    costs = [f"{model}: true loss / error / error on the same images" for model in MODELS]
    print_table(["Planted", "Right", "Nothing else named", *costs], rows)
    costed = sum(bool(outcome.losses) for outcome in outcomes)
    seconds = np.median([outcome.seconds for outcome in outcomes])
    print(f"\n{costed} trials had a cost. Median time to name the causes: {seconds:.1f} CPU s.")
    misses = (
        (o.trial.base, " + ".join(map(str, o.trial.plantings)), ", ".join(o.named))
        for o in outcomes
        if not is_right(o)
    )
    print_table(["Missed on", "Planted", "Named"], misses)


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("--bases", nargs="+", default=["amazon", "webcam"])
    parser.add_argument("--images", type=int, default=200, help="a side")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-costs", action="store_true", help="only name the causes")
    parser.add_argument("--only", help="the name of a cause: run just the trials that plant it")
    options = parser.parse_args()
    shared = {"data": options.data, "images": options.images, "device": options.device}
    cases = [
        (trial,)
        for trial in trials(options.bases, options.seed)
        if not options.only or any(p.cause == options.only for p in trial.plantings)
    ]
    work = partial(run_trial, **shared, costs=not options.no_costs)
    report(list(in_parallel(work, cases, options.jobs)))
    if {"amazon", "webcam"} <= set(options.bases):
        print_table(["Amazon against Webcam", "Share", "Direction"], real_pair(**shared))


if __name__ == "__main__":
    main()
