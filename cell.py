"""The unit cell: its stack (read from a TOML file, or the paper's), its copper, and files of cells and responses.

Lengths are in the stack's unit. A cell is its leg lengths w (layer,), from the lit side. Responses use exp(-iwt):
t runs from the top face to the bottom face, r is referred to the top face, and delay is positive phase.
"""

import json
import math
import re
import tomllib
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

import store
from store import BadInput, File, Meta

C_MM_GHZ = 299.792458
MM_PER_UNIT = {"mm": 1.0, "mil": 0.0254}
MAX_CELLS = 10_000_000
MAX_RESPONSES = 25_000_000  # cells x frequencies in one file
FREQ_GHZ = store.within(0.001, 10_000)
Rect = tuple[float, float, float, float]  # x0, y0, x1, y1 about the cell centre


@dataclass(frozen=True)
class Slab:
    thickness: float
    eps_r: float
    tan_delta: float = 0.0


@dataclass(frozen=True)
class Sheet:
    kind: str = "cross"  # "cross" takes the next leg length; "copper" is `rects`; "opening" is all but `rects`
    rects: tuple[Rect, ...] = ()
    sheet_ohm: float = 0.0  # ohm per square, beside the copper's own loss


@dataclass(frozen=True)
class Cross:
    trace: float
    gap: float  # between the caps of neighbouring cells
    leg_min: float
    leg_max: float
    leg_step: float


@dataclass(frozen=True)
class Stack:
    unit: str
    freq_ghz: float
    period: tuple[float, float]
    copper_thickness: float
    conductivity: float  # S/m; 0 stands for a perfect conductor
    cross: Cross | None
    layers: tuple[Sheet | Slab, ...]

    @property
    def mm(self) -> float:
        """Millimetres per unit."""
        return MM_PER_UNIT[self.unit]

    @property
    def depth(self) -> int:
        """The number of crosses, which is the length of a cell."""
        return sum(isinstance(layer, Sheet) and layer.kind == "cross" for layer in self.layers)

    @property
    def legs(self) -> NDArray:
        """The leg lengths (token,) that designs are made of."""
        assert self.cross
        count = int((self.cross.leg_max - self.cross.leg_min) / self.cross.leg_step + 1e-6) + 1
        return np.round(self.cross.leg_min + self.cross.leg_step * np.arange(count), 9)

    @property
    def spacing(self) -> float:
        """The least distance between two sheets of copper."""
        depths = np.cumsum([getattr(layer, "thickness", 0.0) for layer in self.layers])
        return np.diff(depths[[isinstance(layer, Sheet) for layer in self.layers]]).min(initial=math.inf)

    def tokens(self, w: NDArray) -> NDArray:
        """The index of each length's nearest entry in `legs`."""
        legs = self.legs
        return np.searchsorted((legs[1:] + legs[:-1]) / 2, w)

    def as_dict(self) -> dict[str, Any]:
        """The contents of this stack's file: parse_stack is the inverse."""

        def entry(layer: Sheet | Slab) -> dict[str, Any]:
            if isinstance(layer, Slab):
                return asdict(layer)
            shape = {"copper": "cross"} if layer.kind == "cross" else {layer.kind: [list(r) for r in layer.rects]}
            return {**shape, "sheet_ohm": layer.sheet_ohm}

        top = {key: value for key, value in asdict(self).items() if value is not None and key != "layers"}
        return {**top, "period": list(self.period), "layer": [entry(layer) for layer in self.layers]}


# Nissan et al., Table I. The copper inside the bond films counts from its mid-plane, hence 31.65 and 30.35 mil.
PAPER = Stack(
    unit="mil",
    freq_ghz=20.0,
    period=(120.448, 120.448),
    copper_thickness=0.709,
    conductivity=5.8e7,
    cross=Cross(trace=4.0, gap=4.0, leg_min=0.0, leg_max=80.0, leg_step=1.0),
    layers=(*(x for mil in (31.65, 32.0, 32.0, 30.35) for x in (Sheet(), Slab(mil, 3.0, 0.001))), Sheet()),
)


def cross_rects(stack: Stack, w: float) -> tuple[Rect, ...]:
    """The copper of a Jerusalem cross whose four caps have the full length w."""
    assert stack.cross
    trace, half = stack.cross.trace, stack.cross.trace / 2
    x, y = ((period - stack.cross.gap) / 2 for period in stack.period)
    arms = ((trace - x, -half, x - trace, half), (-half, trace - y, half, y - trace))
    x_caps = ((-x, -w / 2, trace - x, w / 2), (x - trace, -w / 2, x, w / 2))
    y_caps = ((-w / 2, -y, w / 2, trace - y), (-w / 2, y - trace, w / 2, y))
    return arms + x_caps + y_caps if w > 0 else arms


def entries(table: Any, where: str, needs: str, may: str = "") -> dict[str, Any]:
    """A TOML table with lower-case keys: all of `needs`, any of `may`, nothing else."""
    if not isinstance(table, dict):
        raise BadInput(f"{where}: {table!r} is not a table of keys")
    lower = {key.lower(): value.lower() if isinstance(value, str) else value for key, value in table.items()}
    known = (needs + " " + may).split()
    if len(lower) < len(table):
        raise BadInput(f"{where}: a key stands twice among {', '.join(table)}")
    if unknown := [key for key in lower if key not in known]:
        raise BadInput(f"{where}: unknown key {unknown[0]} = {lower[unknown[0]]!r}; known are {', '.join(known)}")
    if missing := [key for key in needs.split() if key not in lower]:
        raise BadInput(f"{where}: {missing[0]} is missing")
    return lower


def quantity(value: Any, where: str, key: str, low: float = 1e-6, high: float = 1e6) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise BadInput(f"{where}: {key} = {value!r} must be a number from {low:g} to {high:g}")
    return float(value)


def parse_layer(table: Any, where: str, period: tuple[float, float]) -> Sheet | Slab:
    keys = entries(table, where, "", "copper opening sheet_ohm thickness eps_r tan_delta")
    if "copper" not in keys and "opening" not in keys:
        keys = entries(table, where, "thickness eps_r", "tan_delta")
        return Slab(
            quantity(keys["thickness"], where, "thickness"),
            quantity(keys["eps_r"], where, "eps_r", 1, 1000),
            quantity(keys.get("tan_delta", 0), where, "tan_delta", 0, 10),
        )
    kind = "copper" if "copper" in keys else "opening"
    shape = entries(table, where, kind, "sheet_ohm")[kind]
    sheet_ohm = quantity(keys.get("sheet_ohm", 0), where, "sheet_ohm", 0)
    if kind == "copper" and shape == "cross":
        return Sheet("cross", (), sheet_ohm)
    if not isinstance(shape, list) or not all(isinstance(rect, list) and len(rect) == 4 for rect in shape):
        raise BadInput(f'{where}: {kind} = {shape!r} must be [[x0, y0, x1, y1], ...], or copper = "cross"')
    if len(shape) > 10_000 or len({str(x) for rect in shape for x in rect}) > 500:
        raise BadInput(f"{where}: {len(shape):,} rectangles are over the limit of 10,000, on 500 different coordinates")
    rects = []
    for rect in shape:
        edges = [(size / 2) * (1 + 1e-9) for size in period * 2]
        x0, y0, x1, y1 = (quantity(x, where, f"{kind} {rect}", -e, e) for x, e in zip(rect, edges, strict=True))
        if x0 >= x1 or y0 >= y1:
            raise BadInput(f"{where}: {kind} {rect} needs x0 < x1 and y0 < y1")
        rects.append((x0, y0, x1, y1))
    return Sheet(kind, tuple(rects), sheet_ohm)


def parse_cross(table: Any, where: str, period: tuple[float, float]) -> Cross:
    keys = entries(table, where, "trace gap leg_min leg_max leg_step")
    cross = Cross(**{key: quantity(x, where, key, 0 if key == "leg_min" else 1e-6) for key, x in keys.items()})
    room = min(period) - cross.gap - 2 * cross.trace
    if room <= cross.trace:
        raise BadInput(f"{where}: trace = {cross.trace:g} and gap = {cross.gap:g} overlap in period {min(period):g}")
    if cross.leg_max >= room - 1e-9:
        raise BadInput(f"{where}: leg_max = {cross.leg_max:g} overlaps the next cap, which it touches at {room:g}")
    if cross.leg_min > cross.leg_max:
        raise BadInput(f"{where}: leg_min = {cross.leg_min:g} is above leg_max = {cross.leg_max:g}")
    if cross.leg_max - cross.leg_min > 100_000 * cross.leg_step:
        raise BadInput(f"{where}: leg_step = {cross.leg_step:g} gives over 100,000 lengths")
    return cross


def parse_stack(table: Any, where: str) -> Stack:
    keys = entries(table, where, "unit freq_ghz period layer", "copper_thickness conductivity cross")
    if keys["unit"] not in list(MM_PER_UNIT):
        raise BadInput(f'{where}: unit = {keys["unit"]!r} must be "mm" or "mil"')
    pair = keys["period"] if isinstance(keys["period"], list) and len(keys["period"]) == 2 else [keys["period"]] * 2
    period = (quantity(pair[0], where, "period"), quantity(pair[1], where, "period"))
    if not isinstance(keys["layer"], list) or not 1 <= len(keys["layer"]) <= 100:
        raise BadInput(f"{where}: a stack needs 1 to 100 [[layer]] tables")
    layers = tuple(parse_layer(x, f"{where}, layer {n}", period) for n, x in enumerate(keys["layer"], 1))
    for n in range(1, len(layers)):
        if isinstance(layers[n - 1], Sheet) and isinstance(layers[n], Sheet):
            raise BadInput(f"{where}: the copper of layers {n} and {n + 1} overlaps; put a dielectric between them")
    thickness = quantity(keys.get("copper_thickness", 0), where, "copper_thickness", 0, min(period) / 10)
    stack = Stack(
        unit=keys["unit"],
        freq_ghz=quantity(keys["freq_ghz"], where, "freq_ghz", 0.001, 10_000),
        period=period,
        copper_thickness=thickness,
        conductivity=quantity(keys.get("conductivity", 5.8e7 if thickness else 0), where, "conductivity", 0, 1e30),
        cross=parse_cross(keys["cross"], f"{where}, cross", period) if "cross" in keys else None,
        layers=layers,
    )
    if stack.depth and not stack.cross:
        raise BadInput(f'{where}: copper = "cross" needs cross = {{ trace, gap, leg_min, leg_max, leg_step }}')
    return stack


def load_stack(path: File | None) -> Stack:
    """The stack of a TOML file, or the paper's for None."""
    if path is None:
        return PAPER
    text = store.read_text(path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not TOML (key = value, decimal points, words in quotes): {error}") from error
    return parse_stack(table, str(path))


def add_options(parser: store.Parser) -> None:
    parser.add_argument("--stack", help="stack file (default: the paper's board)")
    parser.add_argument("--freq-ghz", type=FREQ_GHZ, nargs="+", help="default: the stack's frequency")


def stack_of(path: File, meta: Meta, expected: Stack | None = None) -> Stack:
    """The stack that a file was made for, which must be `expected` if that is given."""
    if "stack" not in meta:
        raise BadInput(f"{path}: does not say which stack it belongs to")
    stack = parse_stack(meta["stack"], str(path))
    if expected and stack != expected:
        ours, theirs = expected.as_dict(), stack.as_dict()
        key = next(key for key in ours | theirs if ours.get(key) != theirs.get(key))
        a, b = theirs.get(key, []), ours.get(key, [])
        if key == "layer":
            a, b = next(((x, y) for x, y in zip(a, b, strict=False) if x != y), (f"{len(a)} layers", f"{len(b)}"))
        raise BadInput(f"{path}: belongs to another stack: it has {key} = {json.dumps(a)}, not {json.dumps(b)}")
    return stack


def check_cells(where: File, stack: Stack, w: NDArray) -> NDArray:
    """w (cell, layer) as float64, once it is known to fit the stack."""
    if w.ndim != 2 or w.dtype.kind not in "iuf" or not 0 < len(w) <= MAX_CELLS:
        raise BadInput(f"{where}: w must be numbers (1 to {MAX_CELLS:,} cells, layers), not {w.dtype} {w.shape}")
    if w.shape[1] != stack.depth:
        raise BadInput(f"{where}: cells have {w.shape[1]} layers, and the stack has {stack.depth} crosses")
    if stack.cross:
        low, high, slack = stack.cross.leg_min, stack.cross.leg_max, 1e-6 * stack.cross.leg_max
        if (outside := ~((w >= low - slack) & (w <= high + slack))).any():
            row, layer = np.argwhere(outside)[0]
            value = f"w{layer + 1} = {w[row, layer]:g}"
            raise BadInput(f"{where}: cell {row + 1} has {value}, outside {low:g}..{high:g} {stack.unit}")
    return w.astype(np.float64, copy=False)


def leg_names(depth: int) -> list[str]:
    return [f"w{n}" for n in range(1, depth + 1)]


def read_cells(path: File, stack: Stack) -> NDArray:
    """w (cell, layer) from an .npz file, or from the columns w1..wN of a CSV file, in the file's order."""
    if Path(path).suffix.lower() == ".npz":
        arrays, meta = store.load(path, "w")
        # The same cells may be solved on another board, but not in another unit.
        if "stack" in meta and (unit := stack_of(path, meta).unit) != stack.unit:
            raise BadInput(f"{path}: lengths are in {unit}, and the stack's in {stack.unit}")
        return check_cells(path, stack, arrays["w"])
    if Path(path).name.lower().endswith("_cst.txt"):
        raise BadInput(f"{path}: is a sweep file, whose lengths have no unit; give the .npz file of these cells")
    header, rows = store.read_table(path, lambda names: "w1" in names, f"the columns w1..w{stack.depth}")
    found = sorted({name for name in header if re.fullmatch(r"w\d{1,9}", name)}, key=lambda name: int(name[1:]))
    if found != leg_names(stack.depth):
        raise BadInput(f"{path}: has the columns {', '.join(found)}, and the stack has {stack.depth} crosses")
    return check_cells(path, stack, store.columns(path, header, rows, found))


def check_design(stack: Stack, where: File, freq_ghz: NDArray) -> None:
    """Refuse a stack that the solver takes, but that no table of cells can be designed for."""
    if not 2 <= stack.depth <= 9 or any(isinstance(x, Sheet) and x.kind != "cross" for x in stack.layers):
        raise BadInput(f'{where}: a design needs 2 to 9 layers of copper = "cross" and no other, not {stack.depth}')
    if len(freq_ghz) > 201:
        raise BadInput(f"{where}: {len(freq_ghz):,} frequencies are over a design's limit of 201")
    assert stack.cross
    if not 8 - 1e-6 <= (stack.cross.leg_max - stack.cross.leg_min) / stack.cross.leg_step < 512:
        raise BadInput(f"{where}: leg_step = {stack.cross.leg_step:g} must give 9 to 512 lengths")
    if stack.period[0] != stack.period[1]:
        raise BadInput(f"{where}: period = {list(stack.period)} would suit one polarisation only; make it square")
    if stack.period[0] * stack.mm * freq_ghz.max() >= C_MM_GHZ:
        raise BadInput(f"{where}: period = {stack.period[0]:g} lets grating lobes through at {freq_ghz.max():g} GHz")


def check_size(cells: int, freqs: int) -> None:
    if cells * freqs > MAX_RESPONSES:
        raise BadInput(f"{cells:,} cells x {freqs:,} frequencies is over the limit of {MAX_RESPONSES:,} responses")


class Response(NamedTuple):
    stack: Stack
    w: NDArray  # (cell, layer)
    freq_ghz: NDArray  # (freq,)
    t: NDArray  # complex (cell, freq)
    meta: Meta  # meta["source"] is "layers_sa", "fullwave", "surrogate" or "outside"


def save_response(
    path: File, stack: Stack, source: str, inputs: Iterable[File | None] = (), facts: Meta | None = None, **arrays: Any
) -> None:
    """Write w, freq_ghz, t and any further arrays. `inputs` are the files they came from; `facts` join the meta."""
    conventions = "exp(-iwt); t from face to face; r at the lit face"
    meta = store.provenance(inputs, stack=stack.as_dict(), source=source, conventions=conventions, **facts or {})
    store.save(path, meta, **arrays)


def summary(path: File, freq_ghz: NDArray, t: NDArray) -> str:
    """What to print of the response file just written: its size, after its responses if they are few."""
    lines = []
    if t.size <= 24:
        for (n, f), x in np.ndenumerate(t):
            lines.append(f"cell {n + 1}, {freq_ghz[f]:g} GHz: |T|^2 = {abs(x) ** 2:.4f}, phase {phase_deg(x):.2f} deg")
    lines.append(f"{path}: t of {len(t):,} x {len(freq_ghz)} (cell, freq), best |T|^2 = {abs(t).max() ** 2:.3f}")
    return "\n".join(lines)


def load_response(path: File, expected: Stack | None = None) -> Response:
    arrays, meta = store.load(path, "w", "freq_ghz", "t")
    stack = stack_of(path, meta, expected)
    w, freq_ghz, t = check_cells(path, stack, arrays["w"]), arrays["freq_ghz"], arrays["t"]
    if t.shape != (len(w), freq_ghz.size) or t.dtype.kind != "c":
        raise BadInput(f"{path}: t is {t.dtype} {t.shape}, not complex ({len(w)} cells, {freq_ghz.size} frequencies)")
    if freq_ghz.ndim != 1 or freq_ghz.dtype.kind not in "iuf" or not 0 < freq_ghz.min(initial=1e5) <= 10_000:
        raise BadInput(f"{path}: freq_ghz = {freq_ghz.ravel()[:3]} must be a list of numbers from 0.001 to 10,000")
    if "source" not in meta:
        raise BadInput(f"{path}: does not say which solver made it; read other solvers' results with ingest.py")
    if meta.get("theta_deg"):
        raise BadInput(f"{path}: has theta_deg = {meta['theta_deg']}, and this step needs normal incidence")
    if abs(t).max() > 2:
        raise BadInput(f"{path}: cell {abs(t).max(1).argmax() + 1} has |t| = {abs(t).max():.3g}, and no cell has gain")
    return Response(stack, w, freq_ghz, t, meta)


def any_cells(stack: Stack, count: int, rng: np.random.Generator) -> NDArray:
    """`count` cells (cell, layer) drawn at random from the grid of leg lengths."""
    return rng.choice(stack.legs, (count, stack.depth))


def sobol_cells(stack: Stack, count: int, seed: int) -> NDArray:
    """`count` cells (cell, layer) spread evenly over the grid of leg lengths."""
    from scipy.stats import qmc

    points = qmc.Sobol(stack.depth, seed=seed).random_base2(math.ceil(math.log2(count)))[:count]
    return stack.legs[(points * len(stack.legs)).astype(int)]


def phase_deg(t: ArrayLike) -> NDArray:
    """arg t in [0, 360)."""
    return np.degrees(np.angle(np.asarray(t))) % 360 % 360  # a tiny negative angle rounds to 360 the first time


def wrap_deg(difference_deg: ArrayLike) -> NDArray:
    """A difference of phases in [-180, 180)."""
    return (np.asarray(difference_deg) + 180) % 360 - 180
