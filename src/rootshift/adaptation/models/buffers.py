"""Keeping a named tuple of tensors in a module, so that it is saved with it."""

from typing import Any

import torch
from torch import nn


class Stored[Record: tuple[torch.Tensor, ...]](nn.Module):
    def __init__(self, record: Record) -> None:
        super().__init__()
        kind: Any = type(record)
        self._kind = kind
        for name, value in zip(kind._fields, record, strict=True):
            self.register_buffer(name, value.clone(memory_format=torch.contiguous_format))

    def get(self) -> Record:
        return self._kind(*(getattr(self, name) for name in self._kind._fields))
