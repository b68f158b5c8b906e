"""Readers that turn the files of CST, HFSS and the paper's authors into Curves. docs/cst_hfss.md has the layouts."""

import io
import re
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import store
from fullwave import ETA0_OHM
from store import BadInput

RUN = "3d run id"  # all text is read in lower case
FREQUENCY = re.compile(r"f(?:req|requency)?[\W_]*+([kmgt]?hz)?\W*")
PORT = r"((?:zmin|zmax|\d+)(?:\(\d+\))?)"
S_PARAMETER = re.compile(rf"(?<![a-z])s(?:\(([^(),]+),([^(),]+)\)|{PORT},{PORT}|(\d)(\d))")  # HFSS, CST, S21
SETTING = re.compile(r"(?<!\w)\$?(\w+) *= *'?([^\s;'(){}]*[^\s;'(){},](?: (?:mm|um|mil)\b)?)")
WORDS = {"re": "re real", "im": "im imag imaginary", "mag": "mag magnitude abs", "db": "db db20"}
WORDS |= {"deg": "deg degrees phase pha arg", "rad": "rad radians"}
OURS = {"t2": "t2|t.?square|efficiency", "deg": "phase.?deg|t.?pha|pha", "re": "t.re", "im": "t.im"}


class Curve(NamedTuple):
    where: str  # the file and the place in it
    params: dict[str, str]  # as written, with or without a unit
    label: str  # "s(port:mode,port:mode)"; "t" for a column in our own conventions; else the heading
    part: str  # a key of WORDS or OURS; "cell" for a row of a list of cells
    freq_ghz: NDArray = np.empty(0)
    values: NDArray = np.empty(0)


def describe(heading: str) -> tuple[str, str, dict[str, str]]:
    """The label, part and parameters that a column's heading states."""
    for part, names in OURS.items():
        if ours := re.fullmatch(rf"(?:{names})(?:[_ ]([\d.,]+))?", heading):
            return "t", part, {"freq": ours[1] + "ghz"} if ours[1] else {}
    label, rest = heading[:60], S_PARAMETER.sub(" ", SETTING.sub("", heading))
    if (found := S_PARAMETER.search(heading)) and not re.search(r"[*+^]|^-", rest):  # not an expression of one
        ports = [port.strip(" )").replace("(", ":") for port in found.groups() if port]
        label = "s({},{})".format(*(port if ":" in port else port + ":1" for port in ports))
    # The last word decides, since a unit follows its quantity: "abs,dB", "ang_deg(...) [rad]".
    parts = [part for word in re.findall(r"[a-z]+\d*", rest) for part in WORDS if word in WORDS[part].split()]
    params = SETTING.findall(heading) + [(RUN, run) for run in re.findall(r"\((\d+)\)", rest)]
    return label, parts[-1] if parts else "", dict(params)


def quantity(where: str, params: dict[str, str], name: str, units: str) -> tuple[float, str]:
    """A parameter such as '0.5mm' as its number and its unit: one of `units`, or none."""
    if name not in params:
        raise BadInput(f"{where}: has no parameter {name}; see --params, or add the list of cells as one more FILE")
    if not (found := re.fullmatch(rf"([-+]?\d{{0,20}}[.,]?\d+(?:e[-+]?\d\d?)?) *({units}|)", params[name].lower())):
        raise BadInput(f"{where}: {name} = {params[name][:40]!r} is not a number, bare or in {units}")
    return float(found[1].replace(",", ".")), found[2]


def in_ghz(freq: NDArray, heading: str, where: str) -> NDArray:
    if not (found := FREQUENCY.fullmatch(heading)) or not found[1]:
        raise BadInput(f"{where}: '{heading[:40]}' is not a frequency with its unit, like 'Freq [GHz]'")
    return freq * {"hz": 1e-9, "khz": 1e-6, "mhz": 1e-3, "ghz": 1.0, "thz": 1e3}[found[1]]


def read_cst(path: Path, text: str) -> Iterator[Curve]:
    """Blocks of a #Parameters line (not in the older layout), a heading, a rule of dashes and rows."""
    pieces = re.split(r'\n[#" ]*-{5}.*', text.lower() + "\n")
    for n in range(1, len(pieces)):
        above, _, top = pieces[n - 1].rpartition("\n")
        where, params = f"{path}, block {n}", dict(SETTING.findall("".join(re.findall(r"#\s*parameters.*", above))))
        axis, *headings = (x.strip('"') for x in re.split(r'"[ ,;]"|\s*\t\s*|\s{2,}', top.strip('#" \t')))
        lines = pieces[n].translate(str.maketrans(',;"', ".  ")).replace("nan(ind)", "nan").split("\n")[:-1]
        rows = [line for line in lines if line.lstrip()[:1] not in "#"] or ["nan " * (len(headings) + 1)]
        try:
            freq, *columns = np.loadtxt(rows, comments=None, ndmin=2).T
        except ValueError as error:
            raise BadInput(f"{where}: {str(error).split(';')[0]}") from error
        if len(headings) == 1 and len(columns) == 2 and describe(headings[0])[1] in ("", "mag"):
            headings = [headings[0] + " mag", headings[0] + " deg"]  # the authors' polar export
        if len(columns) != len(headings):
            raise BadInput(f"{where}: {len(columns) + 1} values a row under {len(headings) + 1} column names")
        for (label, part, more), values in zip(map(describe, headings), columns, strict=True):
            yield Curve(where, params | more, label, part, in_ghz(freq, axis, where), values)


def read_csv(path: Path, names: list[str], default_ghz: float) -> Iterator[Curve]:
    """HFSS reports (long or wide), the authors' tables, plain tables, and lists of cells without results."""
    bare = partial(re.sub, r"^\$| ?[\[(]\w*[\])]$", "")  # "$w1 [mm]" -> "w1"

    def is_header(row: list[str]) -> bool:
        results = any(FREQUENCY.fullmatch(x) or bare(x) in names for x in row) and any(describe(x)[1] for x in row)
        return len(row) > 1 and (results or row[0] in (RUN, "*") or set(names) <= set(map(bare, row)))

    header, rows = store.read_table(path, is_header, f"an S-parameter or t2, and a frequency or {' '.join(names)}")
    if "sin_phi_1" in header:
        raise BadInput(f"{path}: holds a surrogate's predictions for the inverse model, not solved cells")
    keys = [i for i, x in enumerate(header) if bare(x) in (*names, "theta", RUN)]
    axes = [i for i, x in enumerate(header) if FREQUENCY.fullmatch(x) and i not in keys][:1]
    columns = {i: found for i, x in enumerate(header) if (found := describe(x))[1] and i not in keys}
    columns = {i: x for i, x in columns.items() if re.match(r"t$|s\(", x[0])} or columns  # others explain a refusal
    runs, used = dict[object, tuple[int, list[str], list[float]]](), [*axes, *columns]
    for line, fields in rows:  # into flat lists: a million small ones would keep the garbage collector busy
        key = tuple(map(fields.__getitem__, keys)) if columns else line
        flat = runs.setdefault(key, (line, fields, []))[2]
        flat += [store.number(fields[i], path, line, header[i], empty=True) for i in used]
    for line, fields, flat in runs.values():
        where, numbers = f"{path}, line {line}", {i: np.array(flat[n :: len(used)]) for n, i in enumerate(used)}
        params = {bare(header[i]): fields[i] + header[i].split(bare(header[i]))[-1].strip(" [()]") for i in keys}
        yield from [] if columns else [Curve(where, params, "", "cell")]
        for i, (label, part, more) in columns.items():
            value, unit = quantity(where, {"freq": f"{default_ghz}ghz"} | more, "freq", "[kmgt]?hz")
            freq = (numbers[axes[0]], header[axes[0]]) if axes else (np.full(len(numbers[i]), value), "freq " + unit)
            yield Curve(where, params | more, label, part, in_ghz(*freq, where), numbers[i])


def read_touchstone(path: Path, text: str, renormalised: bool) -> Iterator[Curve]:
    import skrf  # for its Touchstone class only: skrf.Network tries to unpickle

    # In a file with half a matrix the order means nothing, and this one makes scikit-rf mirror the empty half.
    text = text.replace("21_12", "12_21") if re.search(r"(?i)\[matrix format\]\s+[lu]", text) else text
    stream, sibling = io.StringIO(text), path.with_name(path.stem + "-parameter.txt")
    stream.name = path.name
    try:
        file = skrf.io.Touchstone(stream)
        s = skrf.network.renormalize_s(file.s, file.z0, ETA0_OHM) if renormalised else file.s
    except (ValueError, LookupError, TypeError) as error:
        raise BadInput(f"{path}: truncated, or not Touchstone: {str(error).strip()}") from error
    if file.noise is not None or not re.search(r"(?m)^[ \t]*#", text):
        raise BadInput(f"{path}: needs a line like '# GHz S RI R 0', then one run whose frequencies never step back")
    beside = store.read_text(sibling) if sibling.exists() else ""
    comments = "\n".join([beside, file.comments, file.comments_after_option_line]).lower()
    cst = re.findall(r'touchstone port \d+ *= *cst \w+ port (\w+) *\(".*"\)(?: *mode *(\d+))?', comments)
    ports = [f"{port}:{mode or 1}" for port, mode in cst] or file.port_names or range(1, s.shape[1] + 1)
    for (i, out), (j, into) in product(enumerate(ports[: file.rank]), repeat=2):
        name = str(path), dict(SETTING.findall(comments)), describe(f"s({out},{into})".lower())[0]
        yield from (Curve(*name, part, file.f / 1e9, x[:, i, j]) for part, x in (("re", s.real), ("im", s.imag)))


def copolar(path: Path, labels: list[str], wanted: str | None) -> str:
    """The label of the transmission that keeps its mode. By reciprocity either direction will do."""
    ends = {x: found.groups() for x in labels if (found := re.fullmatch(r"s\(([^,]+):(\w+),([^,]+):(\w+)\)", x))}
    held, through = ", ".join(labels[:8]), [x for x, end in ends.items() if end[0] != end[2] and end[1] == end[3]]
    if not ends:
        raise BadInput(f"{path}: {held}: not an S-parameter; export the transmission, like SZmin(1),Zmax(1) or S(2,1)")
    if not wanted and len({port for end in ends.values() for port in end[::2]}) > 2:
        raise BadInput(f"{path}: has more ports than a cell's two; name the transmission with --curve: {held}")
    if not (through := [x for x in ends if x == describe(wanted.lower())[0]] if wanted else through):
        raise BadInput(f"{path}: holds only {held}; export {wanted or 'the co-polar transmission'}, with its phase")
    return min(through, key=lambda x: (ends[x][1], ends[x][2] != "zmax", ends[x][2]))


def read(path: Path, default_ghz: float, args: Namespace) -> Iterator[Curve]:
    """A file's transmission, in the parts re, im, magnitude and phase (a unit phasor); or its list of cells."""
    text = store.read_text(path)
    if re.fullmatch(r"\.(s\d\d?p|ts)", path.suffix.lower()):
        curves = list(read_touchstone(path, text, args.renormalised))
    else:
        is_cst = re.search(r'(?im)^(#"|[#" \t]*freq).*\n[#" ]*-{5}', text[:100_000])
        curves = list(read_cst(path, text) if is_cst else read_csv(path, args.params, default_ghz))
    if not (labels := list(dict.fromkeys(x.label for x in curves))):
        raise BadInput(f"{path}: has a header but no rows")
    label = "t" if "t" in labels else "" if curves[0].part == "cell" else copolar(path, labels, args.curve)
    runs = {tuple(map(x.params.get, args.params)) for x in curves if x.label == label}
    for x in curves:
        if None not in (run := tuple(map(x.params.get, args.params))) and run not in runs:
            raise BadInput(f"{x.where}: this run has {x.label} but not {label}, which the others have")
    # CST also heads decibels "Magnitude". Those of a passive cell are negative.
    in_db = any(x.label == label and x.part == "mag" and (x.values < 0).any() for x in curves)
    for x in (x for x in curves if x.label == label):
        if x.part in ("deg", "rad"):
            x = x._replace(part="phase", values=np.exp(1j * (np.radians(x.values) if x.part == "deg" else x.values)))
        elif x.part == "db" or x.part == "mag" and in_db:
            x = x._replace(part="mag", values=10 ** (x.values / 20))
        yield x._replace(part="mag", values=np.sqrt(x.values)) if x.part == "t2" else x


def with_cells(curves: list[Curve], names: set[str]) -> Iterator[Curve]:
    """The results among `curves`. Those without parameters take them from a list of cells, by run number or order."""
    cells, results = ([x for x in curves if (x.part == "cell") == listed] for listed in (True, False))
    if not results:
        raise BadInput(f"{cells[0].where}: lists cells, but no S-parameter; export the transmission with its phase")
    numbered, seen = {x.params[RUN]: x for x in cells if RUN in x.params}, Counter[str]()
    counts = Counter(x.part for x in results if not names <= set(x.params))
    if cells and not numbered and (other := set(counts.values()) - {len(cells)}):
        raise BadInput(f"{cells[0].where}: lists {len(cells)} cells for {min(other)} runs without parameters")
    for x in results:
        if cells and not names <= set(x.params):
            row = numbered.get(x.params.get(RUN, ""), x) if numbered else cells[seen[x.part]]
            x, seen[x.part] = x._replace(params=row.params | x.params), seen[x.part] + 1
        yield x
