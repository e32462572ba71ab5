"""Where networks run, and at what precision."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self

import torch

from rootshift.errors import RootshiftError


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype = torch.float32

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
        return cls(chosen, torch.bfloat16 if _has_fast_bfloat16(chosen) else torch.float32)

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


def _has_fast_bfloat16(device: torch.device) -> bool:
    # bfloat16 has the range of float32, so no network overflows in it. Emulated, it is slower.
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
