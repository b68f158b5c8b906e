"""The unit cell: a stack of Jerusalem crosses and dielectric slabs (Fig. 1), and its TOML file.

Lengths are in the stack's unit. A cell is its leg lengths w (layer,), from the incident side.
For a user's own data the stack has no layers, and w holds the values of named parameters.
"""

import json
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from common import files
from common.errors import BadInput
from common.files import File
from common.meta import Json

C_MM_GHZ = 299.792458  # the speed of light
COPPER_S_PER_M = 5.8e7
MM_PER_UNIT = {"mm": 1.0, "mil": 0.0254}
MAX_FREQ_GHZ = 10_000
ORDINARY_RULE_MM = 0.1016  # 4 mil
Rect = tuple[float, float, float, float]  # x0, y0, x1, y1 about the cell's centre


@dataclass(frozen=True)
class Slab:
    thickness: float
    eps_r: float
    tan_delta: float = 0.0


@dataclass(frozen=True)
class Sheet:
    """A "cross" takes the next leg length; "copper" is `rects`; "opening" is all but `rects`."""

    kind: Literal["cross", "copper", "opening"] = "cross"
    rects: tuple[Rect, ...] = ()
    sheet_ohm: float = 0.0  # ohm per square, beside the copper's own loss


@dataclass(frozen=True)
class Cross:
    trace: float
    gap: float  # between the caps of neighbouring cells
    leg_min: float
    leg_max: float
    leg_step: float


class Rules(NamedTuple):
    """The narrowest copper and the narrowest gap that a board house etches."""

    min_trace: float
    min_gap: float


@dataclass(frozen=True)
class Parameter:
    name: str
    values: tuple[float, ...]  # those that designs are made of, rising


@dataclass(frozen=True)
class Stack:
    unit: str
    freq_ghz: float
    period: tuple[float, float]
    copper_thickness: float
    conductivity: float  # S/m; 0 stands for a perfect conductor
    cross: Cross | None
    layers: tuple[Sheet | Slab, ...]
    parameters: tuple[Parameter, ...] = ()  # of a cell that is known only by a user's data
    rules: Rules | None = None

    @property
    def mm(self) -> float:
        """Millimetres per unit."""
        return MM_PER_UNIT[self.unit]

    @property
    def sheets(self) -> list[Sheet]:
        return [layer for layer in self.layers if isinstance(layer, Sheet)]

    @property
    def slabs(self) -> list[Slab]:
        return [layer for layer in self.layers if isinstance(layer, Slab)]

    @property
    def depth(self) -> int:
        """The number of crosses, which is the paper's N and the length of a cell."""
        return len(self.parameters) or sum(sheet.kind == "cross" for sheet in self.sheets)

    @property
    def legs(self) -> NDArray:
        """The leg lengths (token,) that designs are made of: the vocabulary V of eq. 1."""
        assert self.cross
        steps = (self.cross.leg_max - self.cross.leg_min) / self.cross.leg_step
        tokens = np.arange(int(steps + 1e-6) + 1)
        return np.round(self.cross.leg_min + self.cross.leg_step * tokens, 9)

    @property
    def house_rules(self) -> Rules:
        """The file's, or else 4 mil, or the cross's own trace and gap if those are finer."""
        assert self.cross
        ordinary = ORDINARY_RULE_MM / self.mm
        return self.rules or Rules(min(self.cross.trace, ordinary), min(self.cross.gap, ordinary))

    @property
    def etchable_legs(self) -> NDArray:
        """Those whose tips keep the least gap, with no cap or one as long as the least trace."""
        assert self.cross
        room = np.array(self.period) - self.cross.gap - 2 * self.cross.trace
        between_tips = np.hypot(*(room[:, None] - self.legs) / 2)
        min_trace, min_gap = np.array(self.house_rules) * (1 - 1e-6)
        is_wide = (self.legs >= min_trace) | (self.legs == 0)
        return self.legs[is_wide & (between_tips >= min_gap)]

    @property
    def spacings(self) -> NDArray:
        """The distance from each sheet of copper to the next."""
        depths = np.cumsum([getattr(layer, "thickness", 0.0) for layer in self.layers])
        is_sheet = [isinstance(layer, Sheet) for layer in self.layers]
        return np.diff(depths[is_sheet])

    @property
    def names(self) -> list[str]:
        """Of the entries of w."""
        legs = [f"w{n}" for n in range(1, self.depth + 1)]
        return [parameter.name for parameter in self.parameters] or legs

    @property
    def grids(self) -> list[NDArray]:
        """The design space: the values (token,) that each entry of w may take."""
        own = [np.array(parameter.values) for parameter in self.parameters]
        return own or [self.legs] * self.depth

    def tokens(self, w: NDArray) -> NDArray:
        """(cell, layer): the index of each value's nearest entry in its grid."""
        bounds = [(grid[1:] + grid[:-1]) / 2 for grid in self.grids]
        return np.column_stack(list(map(np.searchsorted, bounds, w.T, strict=True)))

    def cells(self, tokens: NDArray) -> NDArray:
        """The inverse of `tokens`."""
        return np.column_stack(list(map(np.take, self.grids, tokens.T, strict=True)))

    def as_dict(self) -> Json:
        """The contents of this stack's file: parse_stack is the inverse."""
        if self.parameters:
            grids = {parameter.name: list(parameter.values) for parameter in self.parameters}
            return {"freq_ghz": self.freq_ghz, "parameters": grids}
        table = asdict(self)
        del table["parameters"], table["rules"]
        if self.rules:
            table["rules"] = self.rules._asdict()
        table["period"] = list(self.period)
        table["layer"] = [layer_as_dict(layer) for layer in self.layers]
        del table["layers"]
        if self.cross is None:
            del table["cross"]
        return table


def parametric(parameters: Sequence[Parameter], freq_ghz: float) -> Stack:
    """The design space of a user's own data. Nothing is known of its shape, so it has none."""
    return Stack("mm", freq_ghz, (0, 0), 0, 0, None, (), tuple(parameters))


def layer_as_dict(layer: Sheet | Slab) -> Json:
    if isinstance(layer, Slab):
        return asdict(layer)
    if layer.kind == "cross":
        return {"copper": "cross", "sheet_ohm": layer.sheet_ohm}
    return {layer.kind: [list(rect) for rect in layer.rects], "sheet_ohm": layer.sheet_ohm}


# Nissan et al., Table I. Copper inside a bond film counts from its mid-plane, hence the outer
# slabs' 31.65 and 30.35 mil.
PAPER = Stack(
    unit="mil",
    freq_ghz=20.0,
    period=(120.448, 120.448),
    copper_thickness=0.709,
    conductivity=COPPER_S_PER_M,
    cross=Cross(trace=4.0, gap=4.0, leg_min=0.0, leg_max=80.0, leg_step=1.0),
    layers=(
        Sheet(),
        Slab(31.65, eps_r=3.0, tan_delta=0.001),
        Sheet(),
        Slab(32.0, eps_r=3.0, tan_delta=0.001),
        Sheet(),
        Slab(32.0, eps_r=3.0, tan_delta=0.001),
        Sheet(),
        Slab(30.35, eps_r=3.0, tan_delta=0.001),
        Sheet(),
    ),
)


def cross_rects(stack: Stack, w: float) -> tuple[Rect, ...]:
    """The copper of the stack's cross whose four caps have the full length w."""
    assert stack.cross
    return jerusalem_cross(stack.period, stack.cross.trace, stack.cross.gap, w)


def jerusalem_cross(
    period: tuple[float, float], trace: float, gap: float, w: float
) -> tuple[Rect, ...]:
    x, y = ((side - gap) / 2 for side in period)  # the caps' outer edges
    arms = (
        (trace - x, -trace / 2, x - trace, trace / 2),
        (-trace / 2, trace - y, trace / 2, y - trace),
    )
    half = w / 2
    caps = (
        (-x, -half, trace - x, half),
        (x - trace, -half, x, half),
        (-half, -y, half, trace - y),
        (-half, y - trace, half, y),
    )
    return arms + caps if w > 0 else arms


def check_passes(stack: Stack, where: File) -> None:
    for n, layer in enumerate(stack.layers, 1):
        if isinstance(layer, Sheet) and layer.kind == "opening" and not layer.rects:
            cause = "nothing passes it, and reflectarrays are not designed"
            raise BadInput(f"{where}: layer {n} is a ground plane; {cause}")


def check_design(stack: Stack, where: File, freq_ghz: NDArray) -> None:
    """Refuse a stack that the solver takes, but that no table of cells can be designed for."""
    if stack.parameters:
        return
    check_passes(stack, where)
    for n, layer in enumerate(stack.layers, 1):
        if isinstance(layer, Sheet) and layer.kind != "cross":
            cause = 'a design needs all copper to be "cross", though fullwave.py solves any'
            raise BadInput(f"{where}: layer {n} is a fixed shape; {cause}")
    if not 2 <= stack.depth <= 9:
        raise BadInput(f"{where}: a design needs 2 to 9 layers of crosses, not {stack.depth}")
    if len(freq_ghz) > 201:
        raise BadInput(f"{where}: {len(freq_ghz):,} frequencies are over a design's limit of 201")
    assert stack.cross
    if not 9 <= len(stack.legs) <= 512:
        raise BadInput(f"{where}: leg_step = {stack.cross.leg_step:g} must give 9 to 512 lengths")
    if len(stack.etchable_legs) < 2:
        raise BadInput(f"{where}: {stack.house_rules} leave fewer than two of the leg lengths")
    if stack.period[0] != stack.period[1]:
        cause = "would suit one polarisation only; make it square"
        raise BadInput(f"{where}: period = {list(stack.period)} {cause}")
    if stack.period[0] * stack.mm * freq_ghz.max() >= C_MM_GHZ:
        cause = f"lets grating lobes through at {freq_ghz.max():g} GHz"
        raise BadInput(f"{where}: period = {stack.period[0]:g} {cause}")


# The stack file. `where` names the file and the place in it, for refusals.


def entries(table: object, where: str, needed: str, optional: str = "") -> Json:
    """A TOML table in lower case, with all `needed` keys, any `optional` ones and no other."""
    if not isinstance(table, dict):
        raise BadInput(f"{where}: {table!r} is not a table of keys")
    lower = {key.lower(): x.lower() if isinstance(x, str) else x for key, x in table.items()}
    if len(lower) < len(table):
        raise BadInput(f"{where}: a key stands twice among {', '.join(table)}")
    known = needed.split() + optional.split()
    for key, value in lower.items():
        if key not in known:
            raise BadInput(f"{where}: unknown key {key} = {value!r}; known are {', '.join(known)}")
    for key in needed.split():
        if key not in lower:
            raise BadInput(f"{where}: {key} is missing")
    return lower


def quantity(value: object, where: str, key: str, low: float = 1e-6, high: float = 1e6) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise BadInput(f"{where}: {key} = {value!r} must be a number from {low:g} to {high:g}")
    return float(value)


def parse_rects(
    shape: object, where: str, kind: str, period: tuple[float, float]
) -> tuple[Rect, ...]:
    if not isinstance(shape, list) or not all(isinstance(x, list) and len(x) == 4 for x in shape):
        wanted = '[[x0, y0, x1, y1], ...], or copper = "cross"'
        raise BadInput(f"{where}: {kind} = {shape!r} must be {wanted}")
    coordinates = {str(x) for rect in shape for x in rect}
    if len(shape) > 10_000 or len(coordinates) > 500:
        limit = "10,000, on 500 different coordinates"
        raise BadInput(f"{where}: {len(shape):,} rectangles are over the limit of {limit}")
    edges = [size / 2 * (1 + 1e-9) for size in (*period, *period)]
    rects = []
    for rect in shape:
        x0, y0, x1, y1 = (
            quantity(x, where, f"{kind} {rect}", -edge, edge)
            for x, edge in zip(rect, edges, strict=True)
        )
        if x0 >= x1 or y0 >= y1:
            raise BadInput(f"{where}: {kind} {rect} needs x0 < x1 and y0 < y1")
        rects.append((x0, y0, x1, y1))
    return tuple(rects)


def parse_layer(table: object, where: str, period: tuple[float, float]) -> Sheet | Slab:
    keys = entries(table, where, "", "copper opening sheet_ohm thickness eps_r tan_delta")
    if "copper" not in keys and "opening" not in keys:
        keys = entries(table, where, "thickness eps_r", "tan_delta")
        return Slab(
            quantity(keys["thickness"], where, "thickness"),
            quantity(keys["eps_r"], where, "eps_r", 1, 1000),
            quantity(keys.get("tan_delta", 0), where, "tan_delta", 0, 10),
        )
    kind: Literal["copper", "opening"] = "copper" if "copper" in keys else "opening"
    shape = entries(table, where, kind, "sheet_ohm")[kind]
    sheet_ohm = quantity(keys.get("sheet_ohm", 0), where, "sheet_ohm", 0)
    if kind == "copper" and shape == "cross":
        return Sheet("cross", (), sheet_ohm)
    return Sheet(kind, parse_rects(shape, where, kind, period), sheet_ohm)


def parse_layers(
    tables: object, where: str, period: tuple[float, float]
) -> tuple[Sheet | Slab, ...]:
    if not isinstance(tables, list) or not 1 <= len(tables) <= 100:
        raise BadInput(f"{where}: a stack needs 1 to 100 [[layer]] tables")
    layers = [parse_layer(x, f"{where}, layer {n}", period) for n, x in enumerate(tables, 1)]
    for n in range(1, len(layers)):
        if isinstance(layers[n - 1], Sheet) and isinstance(layers[n], Sheet):
            remedy = "put a dielectric between them"
            raise BadInput(f"{where}: the copper of layers {n} and {n + 1} overlaps; {remedy}")
    return tuple(layers)


def parse_cross(table: object, where: str, period: float) -> Cross:
    keys = entries(table, where, "trace gap leg_min leg_max leg_step")
    trace = quantity(keys["trace"], where, "trace")
    gap = quantity(keys["gap"], where, "gap")
    leg_min = quantity(keys["leg_min"], where, "leg_min", 0)
    leg_max = quantity(keys["leg_max"], where, "leg_max")
    leg_step = quantity(keys["leg_step"], where, "leg_step")
    room = period - gap - 2 * trace  # between the inner edges of opposite caps
    if room <= trace:
        values = f"trace = {trace:g} and gap = {gap:g}"
        raise BadInput(f"{where}: {values} overlap in period {period:g}")
    if leg_max >= room - 1e-9:
        cause = f"overlaps the next cap, which it touches at {room:g}"
        raise BadInput(f"{where}: leg_max = {leg_max:g} {cause}")
    if leg_min > leg_max:
        raise BadInput(f"{where}: leg_min = {leg_min:g} is above leg_max = {leg_max:g}")
    if leg_max - leg_min > 100_000 * leg_step:
        raise BadInput(f"{where}: leg_step = {leg_step:g} gives over 100,000 lengths")
    return Cross(trace, gap, leg_min, leg_max, leg_step)


def parse_rules(table: object, where: str, cross: Cross | None) -> Rules:
    keys = entries(table, where, "min_trace min_gap")
    rules = Rules(*(quantity(keys[name], where, name, 0) for name in Rules._fields))
    if cross and (
        rules.min_trace > cross.trace * (1 + 1e-6) or rules.min_gap > cross.gap * (1 + 1e-6)
    ):
        given = f"min_trace = {rules.min_trace:g} and min_gap = {rules.min_gap:g}"
        raise BadInput(f"{where}: {given} forbid the cross's {cross.trace:g} and {cross.gap:g}")
    return rules


def parse_stack(table: object, where: str) -> Stack:
    keys = entries(
        table, where, "unit freq_ghz period layer", "copper_thickness conductivity cross rules"
    )
    if keys["unit"] not in list(MM_PER_UNIT):
        raise BadInput(f'{where}: unit = {keys["unit"]!r} must be "mm" or "mil"')
    freq_ghz = quantity(keys["freq_ghz"], where, "freq_ghz", 0.001, MAX_FREQ_GHZ)
    sides = keys["period"]
    if not isinstance(sides, list) or len(sides) != 2:
        sides = [sides, sides]
    period = (quantity(sides[0], where, "period"), quantity(sides[1], where, "period"))
    layers = parse_layers(keys["layer"], where, period)
    thickest = min(period) / 10
    thickness = quantity(keys.get("copper_thickness", 0), where, "copper_thickness", 0, thickest)
    keys.setdefault("conductivity", COPPER_S_PER_M if thickness else 0)
    conductivity = quantity(keys["conductivity"], where, "conductivity", 0, 1e30)
    cross = parse_cross(keys["cross"], f"{where}, cross", min(period)) if "cross" in keys else None
    rules = parse_rules(keys["rules"], f"{where}, rules", cross) if "rules" in keys else None
    unit = str(keys["unit"])
    stack = Stack(unit, freq_ghz, period, thickness, conductivity, cross, layers, rules=rules)
    if stack.depth and not cross:
        needs = "cross = { trace, gap, leg_min, leg_max, leg_step }"
        raise BadInput(f'{where}: copper = "cross" needs {needs}')
    return stack


def read_toml(path: File) -> Json:
    text = files.read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        form = "key = value, decimal points, words in quotes"
        raise BadInput(f"{path}: not TOML ({form}): {error}") from error


def load_stack(path: File | None) -> Stack:
    """The stack of a TOML file, or the paper's for None."""
    return PAPER if path is None else parse_stack(read_toml(path), str(path))


def check_geometry(stack: Stack, where: File) -> None:
    if stack.parameters:
        cause = f"is of your own data, with the parameters {', '.join(stack.names)}"
        raise BadInput(f"{where}: {cause}; there are no crosses to solve or to draw")


@lru_cache(256)
def check_stack(stack: Stack) -> None:
    """Refuse a stack built in Python that a stack file would be refused for."""
    check_geometry(stack, "the stack")
    parse_stack(json.loads(json.dumps(stack.as_dict(), default=float)), "the stack")


def check_frequencies(freq_ghz: ArrayLike) -> NDArray:
    """One frequency or several as (freq,), once they are known to be in range."""
    values = np.ravel(freq_ghz).astype(float)
    for value in values.tolist():
        quantity(value, "the call", "freq_ghz", 0.001, MAX_FREQ_GHZ)
    if not len(values):
        raise BadInput("the call: freq_ghz is empty")
    return values


def on_grid_of(stack: Stack, other: Stack) -> Stack:
    """The same board with the other's grid of legs and rules, which only guide the search."""
    if not stack.cross or not other.cross:
        return stack
    cross = replace(other.cross, trace=stack.cross.trace, gap=stack.cross.gap)
    return replace(stack, cross=cross, rules=other.rules)


def same_board(stack: Stack, other: Stack) -> bool:
    return on_grid_of(stack, other) == other


def difference(stack: Stack, other: Stack) -> str:
    """The first entry in which two unequal stacks differ, as "key = this, not that"."""
    if stack.parameters or other.parameters:
        return f"other values of {', '.join(stack.names)}"
    for layer, other_layer in zip(stack.layers, other.layers, strict=False):
        if layer != other_layer and stack.unit == other.unit:
            this, that = (json.dumps(layer_as_dict(x)) for x in (layer, other_layer))
            return f"layer = {this}, not {that}"
    these = {**stack.as_dict(), "layer": f"{len(stack.layers)} layers"}
    those = {**other.as_dict(), "layer": f"{len(other.layers)} layers"}
    key = next(key for key in those | these if these.get(key) != those.get(key))
    return f"{key} = {json.dumps(these.get(key))}, not {json.dumps(those.get(key))}"


def stack_of(path: File, meta: Mapping[str, object], expected: Stack | None = None) -> Stack:
    """The stack that a stored file was made for, which must be `expected` if that is given."""
    if "stack" not in meta:
        raise BadInput(f"{path}: does not say which stack it belongs to")
    table = meta["stack"]
    if isinstance(table, dict) and "parameters" in table:
        grids = [Parameter(name, tuple(values)) for name, values in table["parameters"].items()]
        stack = parametric(grids, table["freq_ghz"])
    else:
        stack = parse_stack(table, str(path))
    if expected and stack != expected:
        raise BadInput(f"{path}: belongs to another stack: it has {difference(stack, expected)}")
    return stack
