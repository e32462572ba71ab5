"""Where networks run, and at what precision."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Self

import torch

from rootshift.errors import RootshiftError, check_choice

Precision = Literal["int8", "bfloat16", "float32"]


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype = torch.float32
    quantises: bool = False  # A backbone that has been calibrated runs in int8.

    @classmethod
    def choose(cls, device: str = "auto") -> Self:
        """The named device, or the best one here, at its fastest safe precision."""
        if device == "auto":
            accelerator = torch.accelerator.current_accelerator(check_available=True)
            device = accelerator.type if accelerator else "cpu"
        try:
            chosen = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            reason = str(error).splitlines()[0]
            raise RootshiftError(f"device {device!r} cannot be used: {reason}") from error
        lowest = lowest_precision()
        is_halved = lowest != "float32" and _has_fast_bfloat16(chosen)
        is_x86 = chosen.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx2"))
        quantises = lowest == "int8" and is_x86 and torch.backends.mkldnn.is_available()
        return cls(chosen, torch.bfloat16 if is_halved else torch.float32, quantises)

    @property
    def is_thread_safe(self) -> bool:
        """Apple's MPS crashes when several threads call it."""
        return self.device.type != "mps"

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    def autocast(self) -> AbstractContextManager[object]:
        """Mixed precision, for training: the weights stay in float32."""
        # Inside a caller's own autocast, cached casts of the weights would outlive each step.
        is_enabled = self.dtype == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, is_enabled, cache_enabled=False)


def lowest_precision() -> str:
    """What the user allows. A device that is no faster at it uses a higher one."""
    precision = os.environ.get("ROOTSHIFT_PRECISION") or "int8"
    check_choice("ROOTSHIFT_PRECISION", precision, Precision)
    return precision


def _has_fast_bfloat16(device: torch.device) -> bool:
    # bfloat16 has the range of float32, so no network overflows in it. Emulated, it is slower.
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
