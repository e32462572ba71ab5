"""The models among which labels may choose, and the features that they read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from rootshift.adaptation.experts.ensemble import (
    TITLES,
    build_descriptor,
    expert_features,
    helpers_for,
)
from rootshift.adaptation.false_boxes import learn_background
from rootshift.adaptation.labelling.labelled_head import MEMBER_KINDS, LabelledHead
from rootshift.adaptation.labelling.principal_space import PrincipalSpace
from rootshift.adaptation.labelling.residual import Residual, as_beliefs
from rootshift.adaptation.levels.patches import LevelFeatures
from rootshift.adaptation.models.buffers import Stored
from rootshift.adaptation.models.head import Head
from rootshift.adaptation.models.model import answer_in_blocks
from rootshift.adaptation.problem import FeaturePair, Fit, Problem
from rootshift.adaptation.refine.frozen_methods import refine_problem
from rootshift.adaptation.refine.refinement import Refinement
from rootshift.encoders.encoder import Concatenation, Extractor


class _Part(NamedTuple):
    extractor: Extractor | None
    features: FeaturePair


class _Member(NamedTuple):
    title: str
    head: Head
    parts: list[str]


@dataclass(frozen=True)
class Candidates:
    fit: Fit
    parts: Mapping[str, _Part]
    members: list[_Member]  # The method's own model comes first.
    spaces: Mapping[str, PrincipalSpace]  # By the part that each one reads.

    @classmethod
    def of(cls, problem: Problem, frozen: Refinement, fit: Fit, *, with_experts: bool) -> Self:
        parts = _own_parts(problem, fit)
        members = [_Member("the adapted model", fit.head, [*parts])]
        # `levels` decodes at its own size, so no other model can share its pixels.
        if not isinstance(fit.extractor, LevelFeatures):
            parts.setdefault("backbone", _Part(problem.encoder, problem.features))
            if fit.head is not frozen.baseline:
                members.append(_Member("the source-only model", frozen.baseline, ["backbone"]))
        if with_experts:
            missing = [
                n for n in helpers_for(frozen) or ("textures", "gradients") if n not in parts
            ]
            if descriptors := {name: build_descriptor(name, problem) for name in missing}:
                features = expert_features(problem, descriptors)[1:]
                parts |= zip(
                    missing, map(_Part, descriptors.values(), features, strict=True), strict=True
                )
            for name in filter(parts.__contains__, TITLES):
                alone = refine_problem(problem.with_features(*parts[name].features))
                members.append(_Member(f"{TITLES[name]} alone", alone.head, [name]))
        for _, head, (name,) in members[1:]:  # Any may become the base, which gives the flag.
            learn_background(problem, head, parts[name].extractor, parts[name].features[0])
        # Beside a trained copy, the backbone is run only if its own model is needed.
        read = [name for name in parts if name != "backbone" or "trained" not in parts]
        return cls(fit, parts, members, {n: PrincipalSpace.fit(parts[n].features[1]) for n in read})

    @property
    def widths(self) -> list[int]:
        return [space.axes.shape[1] for space in self.spaces.values()]

    def inputs(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The beliefs and the directions of these target items, as a `Residual` takes them."""
        features = {name: part.features[1][rows] for name, part in self.parts.items()}
        beliefs = []
        for _, head, parts in self.members:
            own = torch.cat([features[name] for name in parts], dim=1)
            beliefs.append(as_beliefs(answer_in_blocks(head, own, "target").probabilities))
        directions = [space.directions(features[name]) for name, space in self.spaces.items()]
        return torch.stack(beliefs), torch.cat(directions, dim=1)

    def corrected(self, correction: Residual, classes: int) -> Fit:
        """Only the members with a weight are kept, and only the parts that are still read."""
        order = correction.trusts.argsort(descending=True, stable=True)
        order = order[correction.trusts[order] > 0]
        members = [self.members[index] for index in order.tolist()]
        needed = {*self.spaces, *(name for member in members for name in member.parts)}
        parts = {name: part for name, part in self.parts.items() if name in needed}
        names, widths = [*parts], [part.features[1].shape[1] for part in parts.values()]
        head = LabelledHead(
            widths=widths,
            members=[_describe(member, names) for member in members],
            spaces=[
                {"part": names.index(name), "axes": axes}
                for name, axes in zip(self.spaces, self.widths, strict=True)
            ],
            classes=classes,
            has_no_class=len(correction.bias) > classes,
        )
        head.members = nn.ModuleList(member.head for member in members)
        head.spaces = nn.ModuleList(map(Stored, self.spaces.values()))
        head.correction = Stored(correction._replace(trusts=correction.trusts[order]))
        extractors = {name: part.extractor for name, part in parts.items() if part.extractor}
        sources, targets = zip(*(part.features for part in parts.values()), strict=True)
        reason = self.fit.reason
        if members[0] is not self.members[0]:
            reason += f" The labels show that {members[0].title} does better, so that is the base."
        return replace(
            self.fit,
            extractor=Concatenation(extractors, widths) if names[1:] else parts[names[0]].extractor,
            head=head.eval(),
            features=(torch.cat(sources, dim=1), torch.cat(targets, dim=1)),
            adapted=True,
            reason=reason,
        )


def _own_parts(problem: Problem, fit: Fit) -> dict[str, _Part]:
    extractors: dict[str, Extractor | None] = {"backbone": fit.extractor}
    if isinstance(fit.extractor, Concatenation):
        extractors = dict(fit.extractor.parts)
    edges = fit.extractor.split()[1] if fit.extractor else []
    pairs = zip(*(side.tensor_split(edges, dim=1) for side in fit.features), strict=True)
    parts = {}
    for (name, extractor), pair in zip(extractors.items(), pairs, strict=True):
        is_trained = name == "backbone" and extractor is not problem.encoder
        parts["trained" if is_trained else name] = _Part(extractor, pair)
    return parts


def _describe(member: _Member, parts: list[str]) -> dict[str, object]:
    kind = next(kind for kind, head in MEMBER_KINDS.items() if type(member.head) is head)
    indices = [parts.index(name) for name in member.parts]
    return {"kind": kind, "settings": member.head.settings(), "parts": indices}
