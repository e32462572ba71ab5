"""What the user may set for `levels`."""

from dataclasses import dataclass, fields
from typing import Literal, get_args

from rootshift.defaults import MapMethod
from rootshift.errors import RootshiftError

Pairs = Literal["plain", "dam", "refine"]
Whole = Literal["frozen", "finetuned"]
Patches = Literal["shared", "crops"]
Grouping = Literal["domainness", "random"]


@dataclass(frozen=True, kw_only=True)
class Levels:
    pairs: Pairs = "dam"  # How each of the nine pairs of levels is adapted.
    whole: Whole = "frozen"  # The paper's G, or its G-FT.
    patches: Patches = "shared"  # Pooled from one feature map, or each through the network.
    maps: MapMethod = "evidence"
    grouping: Grouping = "domainness"  # "random" is the control.

    def __post_init__(self) -> None:
        for field in fields(self):
            if getattr(self, field.name) not in (choices := get_args(field.type)):
                raise RootshiftError(f"{field.name} must be one of {', '.join(choices)}")
