"""`adapt` and `sweep`."""

from collections.abc import Sequence
from pathlib import Path

from rootshift import defaults
from rootshift.adaptation.labelling.label_tables import LabelTable, read_target_labels
from rootshift.adaptation.levels.levels_settings import Levels
from rootshift.adaptation.models.storage import write_model
from rootshift.adaptation.outcome import Adaptation
from rootshift.adaptation.pipeline import adapt_with
from rootshift.adaptation.problem import Problem, require_classes
from rootshift.adaptation.training.network import read_for_network
from rootshift.adaptation.training.schedules import is_untrained
from rootshift.adaptation.training.training_settings import WEIGHT_NAMES, Training
from rootshift.data.collection import Collection
from rootshift.data.opening import CollectionLike, open_collection
from rootshift.defaults import Method
from rootshift.encoders.backbones import BackboneLike
from rootshift.engine.engine import Engine
from rootshift.engine.scaling import with_scales
from rootshift.errors import RootshiftError, check_at_least
from rootshift.isolation import isolated
from rootshift.report.adapt_report import TO_LABEL, write_adaptation
from rootshift.report.retrieval_report import write_sweep
from rootshift.retrieval.sweep import Sweep, plan_sweep, run_trials
from rootshift.verbs.arguments import (
    PathLike,
    encoder_for,
    engine_for,
    folder_if_given,
    python_call,
)
from rootshift.verbs.recipe import Origins, Recipe


@isolated
def adapt(
    source: CollectionLike,
    target: CollectionLike,
    out: PathLike | None = None,
    *,
    method: Method = defaults.METHOD,
    backbone: BackboneLike | None = None,
    target_labels: PathLike | None = None,
    training: Training | None = None,
    levels: Levels | None = None,
    domain_backbone: BackboneLike = defaults.DOMAIN_BACKBONE,
    device: str = defaults.DEVICE,
    ray: str | None = None,
    engine: Engine | None = None,
    seed: int = defaults.SEED,
    command: str | None = None,
) -> Adaptation:
    """Fit a model that works on the target, without the target's own labels.

    Args:
        source: The labelled images, shapes or features: anything that `open_collection` takes.
        target: The items on which the model must work.
        out: A folder for the model, `predictions.csv`, `to_label.csv` and `report.html`.
        method: `refine`, `none` (the source alone), `finetune`, `network` or `levels`.
        backbone: One network, used alone. By default it is dinov2-small, and `refine` adds
            other experts where that does not see the same classes on both sides.
        target_labels: A filled-in `to_label.csv`. The model learns from it, and is measured on
            its random items. A model that is in `out` keeps its method and settings.
        training: Settings of the `network` and `finetune` methods.
        levels, domain_backbone: Settings of the `levels` method.
        device, ray, engine: Where to compute. See `Engine`.
        seed: One seed gives one result on one machine.
        command: What the report gives as the way to repeat the run. By default, this call.

    Example:
        >>> adapted = rootshift.adapt("catalogue", "field", "model")
        >>> adapted.headline, adapted.estimate.after.reliable
    """
    command = command or python_call(adapt, locals())
    recipe = Recipe(
        method, backbone, training or Training(), levels or Levels(), domain_backbone, seed
    )
    if training and method not in ("network", "finetune"):
        raise RootshiftError(f"training settings are for network and finetune, not for {method}")
    if levels and method != "levels":
        raise RootshiftError(f"settings of the levels method do not apply to {method}")
    if target_labels is not None and out is not None:
        recipe = recipe.as_saved_in(Path(out))
    engine = engine_for(engine, device, ray)
    return follow_recipe(recipe, source, target, out, target_labels, engine, command=command)


def follow_recipe(
    recipe: Recipe,
    source: CollectionLike,
    target: CollectionLike,
    out: PathLike | None,
    target_labels: PathLike | None,
    engine: Engine,
    *,
    command: str,
) -> Adaptation:
    source, target, origins = open_sides(source, target)
    labels = LabelTable({}, [])
    if target_labels is not None:
        labels = read_target_labels(Path(target_labels), target, source.classes)
    with folder_if_given(out, "model", keep_edits=(TO_LABEL,)) as folder:
        adaptation = adapt_with(
            recipe.method,
            *recipe.fit(source, target, engine),
            answers=labels.answers,
            with_experts=recipe.has_experts(source, target),
            settings=recipe.settings(),
            notes=labels.notes,
        )
        if folder:
            write_model(adaptation.model, folder)
            write_adaptation(adaptation, folder, command=command)
            recipe.write(folder, origins)
    return adaptation


@isolated
def sweep(
    source: CollectionLike,
    target: CollectionLike,
    out: PathLike | None = None,
    *,
    queries: CollectionLike | None = None,
    vary: Sequence[str] = WEIGHT_NAMES,
    values: Sequence[float] = defaults.SWEEP_VALUES,
    grid: bool = False,
    training: Training | None = None,
    backbone: BackboneLike = defaults.BACKBONE,
    device: str = defaults.DEVICE,
    engine: Engine | None = None,
    seed: int = defaults.SEED,
    command: str | None = None,
) -> Sweep:
    """Train the `network` method at several loss weights, and score how each ranks the source.

    Args:
        source, target: As for `adapt`.
        out: A folder for `sweep.csv` and `report.html`.
        queries: Labelled items from the target's domain. By default, the target itself.
        vary, values: The weights to change, and the values that each takes.
        grid: Try every combination, in place of one weight at a time.
        training, backbone: What stays the same in every trial.
        device, engine: Where to compute. See `Engine`.
        seed: One seed gives one result on one machine.
        command: What the report gives as the way to repeat the run. By default, this call.

    Example:
        >>> short = rootshift.Training(steps=20)
        >>> rootshift.sweep("catalogue", "field", vary=["nuclear"], values=[0], training=short).best
    """
    command = command or python_call(sweep, locals())
    check_at_least(0, seed=seed)
    training = training or Training()
    plan = plan_sweep(training, vary, values, grid=grid)
    target = open_collection(target, name="the target")
    queries = target if queries is None else open_collection(queries, name="the queries")
    if not queries.is_labelled and not queries.ambiguity:
        raise RootshiftError(
            f"{queries.name}: a sweep needs labelled queries; give them as queries"
        )
    queries = queries.only_labelled()
    source, target, _ = open_sides(source, target)
    engine = engine_for(engine, device)
    with folder_if_given(out, "sweep") as folder:
        encoder = encoder_for(backbone, engine, source, target, seed=seed)
        if training.preset == "paper" and is_untrained(encoder):  # It needs no warm-up.
            problem = Problem.read(source, target, encoder, engine, seed)
        else:
            problem = read_for_network(source, target, encoder, engine, seed, training)
        (queries,) = with_scales(queries, kept=problem.scales["target"])
        read = engine.read(queries, problem.encoder)
        trials = run_trials(problem, read, plan)
        base = {name: getattr(training, name) for name in WEIGHT_NAMES}
        sides = [side.collection for side in (problem.source, problem.target, read)]
        result = Sweep(
            best=max(trials, key=lambda trial: trial.map),
            trials=tuple(trials),
            base=base,
            varied=tuple(vary),
            is_grid=grid,
            skipped=tuple(dict.fromkeys(file for side in sides for file in side.skipped)),
            notes=tuple(dict.fromkeys(note for side in sides for note in side.notes)),
        )
        if folder:
            write_sweep(result, folder, command=command)
    return result


def open_sides(
    source: CollectionLike, target: CollectionLike
) -> tuple[Collection, Collection, Origins]:
    source = open_collection(source, name="the source")
    labelled = source.only_labelled()
    require_classes(labelled)
    target = open_collection(target, name="the target")
    return labelled, target.without_labels(), {"source": source.origin, "target": target.origin}
