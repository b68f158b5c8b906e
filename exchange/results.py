"""Read files of any format, and keep the co-polar transmission among each one's curves."""

import re
from pathlib import Path
from typing import NamedTuple

from common import files
from common.errors import BadInput
from exchange import conventions, headings, read_cst, read_table, read_touchstone
from exchange.curves import OUR_T, Contents, Curve

S_LABEL = re.compile(
    r"s\((?P<out_port>[^,]+):(?P<out_mode>\w+),(?P<in_port>[^,]+):(?P<in_mode>\w+)\)"
)
MAX_QUOTED_LABELS = 8


class Options(NamedTuple):
    """What the readers must be told."""

    leg_names: list[str]  # in lower case, from the incident side
    default_ghz: float  # of a table that states no frequency
    curve: str | None  # the user's choice of S-parameter, in any solver's spelling
    renormalised: bool  # whether Touchstone data are no longer at the mode's impedance


class SParameter(NamedTuple):
    label: str
    out_port: str
    out_mode: str
    in_port: str
    in_mode: str

    def is_copolar_transmission(self) -> bool:
        return self.out_port != self.in_port and self.out_mode == self.in_mode

    def precedence(self) -> tuple[str, bool, str]:
        """The lowest mode sorts first, then a wave from CST's usual source, Zmax, or port 1."""
        return self.out_mode, self.in_port != "zmax", self.in_port


def read_any(path: Path, options: Options) -> Contents:
    text = files.read_text(path)
    if read_touchstone.recognises(path):
        return Contents(read_touchstone.read(path, text, options.renormalised), listed=[])
    if read_cst.recognises(text):
        return Contents(read_cst.read(path, text), listed=[])
    return read_table.read(path, options.leg_names, options.default_ghz)


def s_parameters(labels: list[str]) -> list[SParameter]:
    matches = (S_LABEL.fullmatch(label) for label in labels)
    return [SParameter(found.string, **found.groupdict()) for found in matches if found]


def transmission_label(path: Path, curves: list[Curve], chosen: str | None) -> str:
    """Which of a file's curves to take. By reciprocity, either direction will do."""
    labels = list(dict.fromkeys(curve.label for curve in curves))
    if OUR_T in labels:
        return OUR_T
    quoted = ", ".join(labels[:MAX_QUOTED_LABELS])
    held = s_parameters(labels)
    if not held:
        remedy = "export the transmission, like SZmin(1),Zmax(1) or S(2,1)"
        raise BadInput(f"{path}: {quoted}: not an S-parameter; {remedy}")

    if chosen:
        chosen_label = headings.parse(chosen.lower()).label
        candidates = [s for s in held if s.label == chosen_label]
    else:
        ports = {s.out_port for s in held} | {s.in_port for s in held}
        if len(ports) > 2:
            remedy = f"name the transmission with --curve: {quoted}"
            raise BadInput(f"{path}: has more ports than a cell's two; {remedy}")
        candidates = [s for s in held if s.is_copolar_transmission()]
    if not candidates:
        remedy = f"export {chosen or 'the co-polar transmission'}, with its phase"
        raise BadInput(f"{path}: holds only {quoted}; {remedy}")
    return min(candidates, key=SParameter.precedence).label


def check_no_run_lacks(label: str, curves: list[Curve], leg_names: list[str]) -> None:
    """Refuse a file in which keeping only `label` would lose a run."""
    runs = [tuple(map(curve.params.get, leg_names)) for curve in curves]
    kept = {run for run, curve in zip(runs, curves, strict=True) if curve.label == label}
    for run, curve in zip(runs, curves, strict=True):
        if None not in run and run not in kept:
            cause = f"this run has {curve.label} but not {label}, which the others have"
            raise BadInput(f"{curve.where}: {cause}")


def transmission_curves(path: Path, curves: list[Curve], options: Options) -> list[Curve]:
    label = transmission_label(path, curves, options.curve)
    check_no_run_lacks(label, curves, options.leg_names)
    return conventions.linear_parts([curve for curve in curves if curve.label == label])


def read(paths: list[Path], options: Options) -> Contents:
    """The files' transmissions, in the parts re, im, mag and phase, and the cells they list."""
    everything = Contents(curves=[], listed=[])
    for path in paths:
        contents = read_any(path, options)
        if contents.curves:
            everything.curves.extend(transmission_curves(path, contents.curves, options))
        elif contents.listed:
            everything.listed.extend(contents.listed)
        else:
            raise BadInput(f"{path}: has a header but no rows")
    return everything
