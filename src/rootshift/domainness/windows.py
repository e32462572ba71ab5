"""Running a convolutional network on many copies of one image that each differ in one window.

A change to a window of one layer reaches only a window of the next. So a layer is kept as a
table of feature vectors: a row for each location of the clean image, and a row for each changed
location of each copy. A convolution gathers the rows it needs and is then one matrix product.
The result is exact. At the first operation that is not local, the copies are written out in
full and the network carries on as usual.
"""

import copy
import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

_POINTWISE_MODULES = (nn.Identity, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Hardswish)
_POINTWISE_FUNCTIONS = (F.relu, torch.relu)
_SUMS = (operator.add, operator.iadd, torch.add)
# Gathered inputs are several times a layer's size. On a CPU, this many values stay in cache.
_CPU_VALUES_AT_ONCE = 2**22
_ACCELERATOR_VALUES_AT_ONCE = 2**28


@dataclass(frozen=True)
class Layout:
    """Which row of a table each location reads. It depends on the windows, not on the image."""

    lookup: Tensor  # [1 + copies, H, W]; the clean image comes first. Row 0 is for padding.
    sources: tuple[Tensor, ...] = ()  # For each input, the rows that make each row of this layer.

    @property
    def computed(self) -> Tensor:
        """True at the locations that have a row of their own."""
        computed = self.lookup != self.lookup[0]
        computed[0] = True
        return computed


@dataclass(frozen=True)
class SparseLayer:
    rows: Tensor  # [rows, channels]
    layout: Layout

    def dense(self) -> Tensor:
        return self.rows[self.layout.lookup].permute(0, 3, 1, 2)


class WindowedNetwork(fx.Interpreter):
    """A traced network for one fixed set of windows, `[copies, H, W]`, true where covered."""

    def __init__(self, network: fx.GraphModule, covered: Tensor) -> None:
        super().__init__(network)
        height, width = covered.shape[1:]
        clean = torch.arange(2, height * width + 2, dtype=torch.int32, device=covered.device)
        clean = clean.view(1, height, width)
        self._input = Layout(torch.cat([clean, clean.where(~covered, 1)]))
        self._layouts: dict[fx.Node, Layout] = {}

    def __call__(self, image: Tensor, fill: Tensor) -> Tensor:
        """Outputs for the clean `[C, H, W]` image, and then for each copy."""
        rows = torch.cat([fill.expand(2, -1), image.flatten(1).T])
        # An interpreter keeps its values on itself; a shallow copy lets threads share the layouts.
        return copy.copy(self).run(SparseLayer(rows, self._input))

    def run_node(self, node: fx.Node) -> Any:
        args, kwargs = self.fetch_args_kwargs_from_env(node)
        if args and isinstance(args[0], SparseLayer):
            result = self._run_locally(node, args, kwargs)
            if result is not None:
                return result
        args, kwargs = fx.node.map_aggregate((args, kwargs), _dense)
        return getattr(self, node.op)(node.target, args, kwargs)

    def _run_locally(self, node: fx.Node, args: Any, kwargs: Any) -> SparseLayer | None:
        table = args[0]
        module = self.fetch_attr(str(node.target)) if node.op == "call_module" else None
        if isinstance(module, _POINTWISE_MODULES):
            return SparseLayer(module(table.rows), table.layout)
        if node.target in _POINTWISE_FUNCTIONS:
            return SparseLayer(self.call_function(node.target, (table.rows,), kwargs), table.layout)
        if type(module) is nn.BatchNorm2d and module.track_running_stats:
            return SparseLayer(module(table.rows[..., None, None]).flatten(1), table.layout)
        if type(module) is nn.Conv2d and module.padding_mode == "zeros":
            return None if isinstance(module.padding, str) else self._convolve(node, module, table)
        if type(module) is nn.MaxPool2d and not module.ceil_mode:
            layout = self._window_layout(node, module, table.layout)
            table.rows[0] = -torch.inf
            return SparseLayer(_gather(table.rows, layout.sources[0]).amax(dim=1), layout)
        if node.target in _SUMS and not kwargs and _same_shape(table, args[1]):
            return self._add(node, table, args[1])
        return None

    def _convolve(self, node: fx.Node, conv: nn.Conv2d, table: SparseLayer) -> SparseLayer:
        layout = self._window_layout(node, conv, table.layout)
        (sources,) = layout.sources  # [rows, taps]
        table.rows[0] = 0
        weight = conv.weight.permute(0, 2, 3, 1).flatten(1)  # [out, taps * in]
        budget = _CPU_VALUES_AT_ONCE if sources.is_cpu else _ACCELERATOR_VALUES_AT_ONCE
        step = max(1, budget // (sources.shape[1] * conv.in_channels))
        parts = []
        for block in sources.split(step):
            patches = _gather(table.rows, block)  # [rows, taps, in]
            if conv.groups == 1:
                parts.append(F.linear(patches.flatten(1), weight, conv.bias))
            else:
                squares = patches.unflatten(1, conv.kernel_size).permute(0, 3, 1, 2)
                parts.append(F.conv2d(squares, conv.weight, conv.bias, groups=conv.groups))
        return SparseLayer((torch.cat(parts) if len(parts) > 1 else parts[0]).flatten(1), layout)

    def _add(self, node: fx.Node, left: SparseLayer, right: SparseLayer) -> SparseLayer:
        if node not in self._layouts:
            computed = left.layout.computed | right.layout.computed
            sources = (left.layout.lookup[computed], right.layout.lookup[computed])
            self._layouts[node] = _layout(computed, sources)
        layout = self._layouts[node]
        left_rows, right_rows = map(_gather, (left.rows, right.rows), layout.sources, strict=True)
        return SparseLayer(left_rows.add_(right_rows), layout)

    def _window_layout(self, node: fx.Node, module: Any, before: Layout) -> Layout:
        if node not in self._layouts:
            computed = _windows(before.computed, module).flatten(3).any(dim=3)
            computed[0] = True  # Also where the kernel sees nothing but padding.
            sources = _windows(before.lookup, module)[computed].flatten(1)
            self._layouts[node] = _layout(computed, (sources,))
        return self._layouts[node]


def _layout(computed: Tensor, sources: tuple[Tensor, ...]) -> Layout:
    numbers = computed.flatten().cumsum(0, dtype=torch.int32).view_as(computed)
    with_padding_row = tuple(torch.cat([torch.zeros_like(rows[:1]), rows]) for rows in sources)
    return Layout(numbers.where(computed, numbers[0]), with_padding_row)


def _windows(grid: Tensor, module: Any) -> Tensor:
    """What the module's kernel sees of `[n, H, W]`, as `[n, H', W', kernel, kernel]`."""
    names = ("kernel_size", "stride", "padding", "dilation")
    kernel, stride, padding, dilation = (_pair(getattr(module, name)) for name in names)
    grid = F.pad(grid, (padding[1], padding[1], padding[0], padding[0]))
    for axis in (0, 1):
        grid = grid.unfold(axis + 1, (kernel[axis] - 1) * dilation[axis] + 1, stride[axis])
    return grid[..., :: dilation[0], :: dilation[1]]


def _gather(rows: Tensor, numbers: Tensor) -> Tensor:
    return rows.index_select(0, numbers.flatten()).unflatten(0, numbers.shape)


def _pair(value: int | tuple[int, int]) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _same_shape(table: SparseLayer, other: object) -> bool:
    return (
        isinstance(other, SparseLayer)
        and other.layout.lookup.shape == table.layout.lookup.shape
        and other.rows.shape[1] == table.rows.shape[1]
    )


def _dense(value: Any) -> Any:
    return value.dense() if isinstance(value, SparseLayer) else value
