"""`explain`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from rootshift import defaults
from rootshift.adaptation.labelling.label_tables import random_items
from rootshift.classifier.description import Classifier, ClassifierLike, as_classifier
from rootshift.classifier.user_model import open_user_model
from rootshift.data.collection import Collection
from rootshift.data.decoded import decoded_once
from rootshift.data.opening import CollectionLike, open_collection
from rootshift.defaults import MapMethod
from rootshift.diagnosis.breakage import choose_slice, find_faults
from rootshift.diagnosis.detection import detect_shift
from rootshift.diagnosis.explanation import Explanation
from rootshift.diagnosis.map_examples import MapExample, evidence_examples, occlusion_examples
from rootshift.diagnosis.mask_files import find_masks
from rootshift.diagnosis.object_report import with_objects_compared
from rootshift.diagnosis.observation import observe
from rootshift.diagnosis.steps import CauseSettings, describe, with_causes
from rootshift.domainness.local_features import IMAGE_SIZE
from rootshift.domainness.occlusion import square_bands
from rootshift.encoders.backbones import Backbone, BackboneLike, as_backbone
from rootshift.engine.engine import Engine
from rootshift.engine.scaling import with_scales
from rootshift.errors import RootshiftError, check_at_least, check_choice
from rootshift.isolation import isolated
from rootshift.monitoring.check import BatchCheck
from rootshift.monitoring.watch import Instruments
from rootshift.report.explain_report import write_explanation
from rootshift.verbs.arguments import (
    PathLike,
    engine_for,
    folder_if_given,
    python_call,
)

_IMAGES_COUNTED = 2000  # Whose objects are compared. That needs no network, but for a sample.


@isolated
def explain(
    source: CollectionLike,
    target: CollectionLike,
    out: PathLike | None = None,
    *,
    maps: int = defaults.MAPS,
    map_method: MapMethod = defaults.MAP_METHOD,
    square: int = defaults.OCCLUSION_SQUARE,
    stride: int = defaults.OCCLUSION_STRIDE,
    sample: int = defaults.SAMPLE,
    quick: bool = False,
    masks: PathLike | None = None,
    classifier: ClassifierLike | None = None,
    classes: Sequence[str] | PathLike | None = None,
    target_labels: PathLike | None = None,
    costs: int | None = None,
    by: str | None = None,
    fail_above: float | None = None,
    backbone: BackboneLike = defaults.BACKBONE,
    domain_backbone: BackboneLike = defaults.DOMAIN_BACKBONE,
    device: str = defaults.DEVICE,
    ray: str | None = None,
    engine: Engine | None = None,
    seed: int = defaults.SEED,
    command: str | None = None,
) -> Explanation:
    """Say how much two collections differ, where, why, and what that costs.

    Args:
        source, target: Images or shapes. With source labels, the cost is estimated too.
        out: A folder for `report.html`, `summary.json`, `scores.csv` and the maps.
        maps: How many images of each side get a map.
        map_method: `evidence` takes one pass, and `occlusion` covers each spot in turn.
        square, stride: The occluding square and its step, in pixels of a 256 px image.
        sample: The most images to draw from each side.
        quick: Stop at the verdict and the maps: no accuracy estimate and no causes.
        masks: A folder of object masks, in place of automatic ones.
        classifier: Your model, whose accuracy and costs are then the ones reported: a `Classifier`,
            an ONNX file, a module or a function. Corrections of its input are tried too.
        classes: The order of its outputs, as names or a file with one on each line.
        target_labels: A table with the labels of some random target images. It measures your
            model's accuracy there, and what the correction gains.
        costs: For how many causes to measure the accuracy: by default 3, or all for your model.
        by: A column of the target's table, or `folder`. The worst of its values is explained,
            or the one that is named, as in `camera=3`.
        fail_above: The result's `passed` is false if the target is broken, or has a shift with a
            higher AUC than this.
        backbone: For the estimate, the masks and the causes.
        domain_backbone: For the verdict and the maps.
        device, ray, engine: Where to compute. See `Engine`.
        seed: One seed gives one result on one machine.
        command: What the report gives as the way to repeat the run. By default, this call.

    Example:
        >>> rootshift.explain("catalogue", "field", quick=True).verdict
    """
    command = command or python_call(explain, locals())
    check_choice("map_method", map_method, MapMethod)
    check_at_least(0, maps=maps, costs=costs, seed=seed)
    check_at_least(1, sample=sample)
    if quick and (masks or classifier):
        raise RootshiftError("quick leaves out the steps that use masks and classifier")
    if classes is not None and not classifier:
        raise RootshiftError("classes gives the order of a classifier's outputs; give one too")
    if target_labels is not None and not classifier:
        raise RootshiftError("target_labels measures your own classifier; give one too")
    # A classifier of annotated images classifies their objects, so then those are compared.
    source = open_collection(source, name="the source", whole_images=not classifier)
    target = open_collection(target, name="the target", whole_images=not classifier)
    if source.holds_features or target.holds_features:
        raise RootshiftError("explain needs images or shapes, not feature arrays")
    if classifier or source.is_labelled:
        source = source.only_labelled()
    engine, slices = engine_for(engine, device, ray), tuple[BatchCheck, ...]()
    described = _described(classifier, classes) if classifier else None
    whole_target = target
    if by:
        instruments = Instruments(engine, engine.encoder(backbone), described, "target", sample)
        target, slices = choose_slice(source, target, by, instruments)
    samples = source.sample(sample, seed=seed), target.without_labels().sample(sample, seed=seed)
    mask_folder = Path(masks) if masks else None
    if mask_folder:
        find_masks(mask_folder, *samples)  # Any fault in them shows before the long work.
    labelled = []
    if target_labels:
        given = random_items(Path(target_labels), whole_target, source.classes)
        labelled.append(_usable_labels(given, target, source, target_labels).sample(sample, seed=0))

    with folder_if_given(out, "report") as folder:
        encoder = engine.encoder(domain_backbone, size=IMAGE_SIZE, seed=seed)
        if map_method == "occlusion":
            square_bands(encoder.preprocessing.size, square, stride)
        source_sample, target_sample, *labelled = with_scales(*samples, *labelled)
        settings = None
        if not quick:
            user_model = None
            if described:
                user_model = open_user_model(described, source.classes, engine.runtime.device)
            settings = CauseSettings(
                encoder=engine.encoder(backbone, seed=seed),
                is_default_backbone=as_backbone(backbone) == Backbone(defaults.BACKBONE),
                user_model=user_model,
                labelled_target=labelled[0] if labelled else None,
                masks=mask_folder,
                costed=costs,
            )
        sides = [encoder.preprocessing.size]
        observer = None if quick and fail_above is None else engine.encoder(backbone, seed=seed)
        if observer:
            sides += [observer.preprocessing.size, defaults.SIZE]
        decoded = decoded_once(source_sample, sides), decoded_once(target_sample, sides)
        detection = detect_shift(*decoded, encoder, engine, seed=seed)
        evidence = detection.evidence
        examples: tuple[MapExample, ...] = ()
        if evidence and maps and map_method == "occlusion":
            options = {"count": maps, "square": square, "stride": stride, "seed": seed}
            examples = occlusion_examples(detection, evidence, encoder, engine, **options)
        elif evidence:
            examples = evidence_examples(detection, evidence, encoder.preprocessing, count=maps)
        explanation = describe(source, target, detection, map_method, examples)
        explanation = replace(explanation, slices=slices)
        if observer:
            observed = cache(partial(observe, detection, observer, engine))
            if fail_above is not None or explanation.verdict != "none":
                explanation = replace(explanation, faults=find_faults(source, target, observed()))
            if settings:
                explanation = with_causes(
                    explanation, detection, observed, settings, engine, seed=seed
                )
        if settings:
            scenes = ((side.whole_images or side) for side in (source, target))
            before, after = (side.sample(_IMAGES_COUNTED, seed=seed) for side in scenes)
            explanation = with_objects_compared(
                explanation, before, after, settings.encoder, engine
            )
        if fail_above is not None:
            explanation = replace(explanation, passed=explanation.passes(fail_above))
        if folder:
            write_explanation(explanation, folder, command=command)
    return explanation


def _described(classifier: ClassifierLike, classes: Sequence[str] | PathLike | None) -> Classifier:
    described = as_classifier(classifier)
    return described if classes is None else replace(described, classes=classes)


def _usable_labels(
    given: Collection, target: Collection, source: Collection, file: PathLike
) -> Collection:
    """The items that are in `target`, which may be a slice, and have a class of the source's."""
    inside, pairs = set(target.items), enumerate(zip(given.items, given.labels, strict=True))
    known = given.select(
        r for r, (item, label) in pairs if item in inside and label in source.classes
    )
    if not len(known):
        raise RootshiftError(f"{file}: no random item has one of the source's classes")
    return known
