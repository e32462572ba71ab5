"""What the user may set for `levels`."""

from dataclasses import dataclass, fields

from rootshift.defaults import Grouping, MapMethod, Pairs, Patches, Whole
from rootshift.errors import check_choice


@dataclass(frozen=True, kw_only=True)
class Levels:
    pairs: Pairs = "refine"  # How each of the nine pairs of levels is adapted.
    whole: Whole = "frozen"  # Whether the whole image's backbone is fine-tuned on the source.
    patches: Patches = "shared"  # Pooled from one feature map, or each through the network.
    maps: MapMethod = "evidence"
    grouping: Grouping = "domainness"  # "random" is the control.

    def __post_init__(self) -> None:
        for field in fields(self):
            check_choice(field.name, getattr(self, field.name), field.type)
