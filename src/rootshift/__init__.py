"""Explain, adapt to and search across visual domain shift.

Names are imported on first use, so that `rootshift --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rootshift.errors import RootshiftError as RootshiftError

if TYPE_CHECKING:
    from rootshift.adaptation.levels.levels_settings import Levels as Levels
    from rootshift.adaptation.models.model import Model as Model
    from rootshift.adaptation.models.storage import load_model as load_model
    from rootshift.adaptation.training.training_settings import Training as Training
    from rootshift.classifier.description import Classifier as Classifier
    from rootshift.data.opening import open_collection as open_collection
    from rootshift.data.sources.memory import Features as Features
    from rootshift.encoders.backbones import Backbone as Backbone
    from rootshift.engine.engine import Engine as Engine
    from rootshift.retrieval.measures import ranking_scores as ranking_scores
    from rootshift.verbs.adapting import adapt as adapt
    from rootshift.verbs.adapting import sweep as sweep
    from rootshift.verbs.applying import evaluate as evaluate
    from rootshift.verbs.applying import export as export
    from rootshift.verbs.applying import features as features
    from rootshift.verbs.applying import predict as predict
    from rootshift.verbs.demo import demo as demo
    from rootshift.verbs.explaining import explain as explain
    from rootshift.verbs.hosting import label as label
    from rootshift.verbs.hosting import serve as serve
    from rootshift.verbs.rendering import render as render
    from rootshift.verbs.retraining import repair as repair
    from rootshift.verbs.searching import index as index
    from rootshift.verbs.searching import open_index as open_index
    from rootshift.verbs.searching import search as search
    from rootshift.verbs.watching import monitor as monitor

__version__ = "0.8.4"

_EXPORTS = {
    "adaptation.levels.levels_settings": ["Levels"],
    "adaptation.models.model": ["Model"],
    "adaptation.models.storage": ["load_model"],
    "adaptation.training.training_settings": ["Training"],
    "classifier.description": ["Classifier"],
    "data.sources.memory": ["Features"],
    "data.opening": ["open_collection"],
    "encoders.backbones": ["Backbone"],
    "engine.engine": ["Engine"],
    "retrieval.measures": ["ranking_scores"],
    "verbs.adapting": ["adapt", "sweep"],
    "verbs.applying": ["evaluate", "export", "features", "predict"],
    "verbs.demo": ["demo"],
    "verbs.explaining": ["explain"],
    "verbs.hosting": ["label", "serve"],
    "verbs.rendering": ["render"],
    "verbs.retraining": ["repair"],
    "verbs.searching": ["index", "open_index", "search"],
    "verbs.watching": ["monitor"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
