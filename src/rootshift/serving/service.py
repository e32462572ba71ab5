"""A saved model or index that answers for single items, and follows its folder."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from rootshift.adaptation.models import storage
from rootshift.adaptation.models.head import Answers
from rootshift.adaptation.models.model import Decisions, Model, Predictions, answer_in_blocks
from rootshift.aliases import Side
from rootshift.cache import cache_key
from rootshift.data.collection import Collection
from rootshift.data.items import NO_SCALE, Item
from rootshift.engine.engine import Engine, file_state
from rootshift.engine.scaling import with_scales
from rootshift.errors import RootshiftError
from rootshift.outputs import MANIFEST, is_changing
from rootshift.retrieval import index as indexes
from rootshift.retrieval.index import Index, Search


class Query(NamedTuple):
    item: Item
    side: Side
    k: int | None  # How many matches to find. None asks for the class.


class Reply(NamedTuple):
    result: Predictions | Search
    version: str


@dataclass(frozen=True)
class Served:
    model: Model
    index: Index | None
    version: str  # It changes with the folder, whose items may then have other keys.


class Service:
    def __init__(self, folder: Path, engine: Engine, module: nn.Module | None) -> None:
        self._folder, self._engine, self._module = folder, engine, module
        self._lock = threading.Lock()
        self._state = self._folder_state()
        self._served = self._open()

    def current(self) -> Served:
        """What the folder holds now. While that is incomplete or damaged, what it held before."""
        with self._lock:
            if (state := self._folder_state()) != self._state:
                try:
                    opened = self._open()
                except RootshiftError:
                    opened = self._served
                if state == self._folder_state() and not is_changing(self._folder):
                    self._served, self._state = opened, state
            return self._served

    def answer(self, queries: Sequence[Query]) -> list[Reply | Exception]:
        """One bad item does not fail the others."""
        served = self.current()
        replies: dict[int, Reply | Exception] = {}
        scaled: dict[int, Collection] = {}
        for row, (item, side, _) in enumerate(queries):
            kept = served.model.scales.get(side, NO_SCALE)
            try:
                (scaled[row],) = with_scales(Collection.of("the request", [item]), kept=kept)
            except RootshiftError as error:
                replies[row] = error
        assert served.model.extractor
        runner = self._engine.runner(served.model.extractor)
        for row, found in zip(scaled, runner([c.items[0] for c in scaled.values()]), strict=True):
            if isinstance(found, str):
                replies[row] = RootshiftError(f"{queries[row].item.name}: {found}")
            else:
                features = torch.from_numpy(found)[None]
                answers = answer_in_blocks(served.model.head, features, queries[row].side)
                result = self._result(served, scaled[row], answers, queries[row].k)
                replies[row] = Reply(result, served.version)
        return [replies[row] for row in range(len(queries))]

    def _result(
        self, served: Served, query: Collection, answers: Answers, k: int | None
    ) -> Predictions | Search:
        if k and served.index:
            with self._lock:  # The graph of a large index is not made for several threads.
                return served.index.search(query, answers.embedding, k)
        decisions = Decisions(*answers.probabilities.max(dim=1), answers.unfamiliar)
        return served.model.predictions(query, decisions)

    def _open(self) -> Served:
        folder, version, index = self._folder, cache_key(self._folder_state())[:12], None
        if (folder / indexes.DESCRIPTION).exists():
            model = (index := Index.open(folder, module=self._module)).model
        elif (folder / storage.DESCRIPTION).exists():
            model = storage.load_model(folder, module=self._module)
        else:
            raise RootshiftError(f"{folder}: is not a rootshift model or index")
        if model.extractor is None:
            raise RootshiftError(f"{folder}: was made from feature arrays, so it takes no images")
        self._engine.runner(model.extractor)  # So that no request waits for it.
        return Served(model, index, version)

    def _folder_state(self) -> Hashable:
        names = MANIFEST, indexes.DESCRIPTION, storage.DESCRIPTION
        return tuple(file_state(self._folder / name) for name in names)
