"""Read files of any format, and keep the co-polar transmission among each one's curves."""

import re
from pathlib import Path
from typing import NamedTuple

from common import files, headings
from common.errors import BadInput
from common.headings import OUR_T, SParameter, s_parameters
from exchange import conventions, read_cst, read_table, read_touchstone
from exchange.curves import Contents, Curve

NUMBERED_LABEL = re.compile(r"s\((?P<out>\d+):1,(?P<into>\d+):1\)")
MAX_QUOTED_LABELS = 8


class Options(NamedTuple):
    """What the readers must be told."""

    leg_names: list[str]  # in lower case, from the incident side
    default_ghz: float  # of a table that states no frequency
    curve: str | None  # the user's choice of S-parameter, in any solver's spelling
    renormalised: bool  # whether Touchstone data are no longer at the mode's impedance


def read_any(path: Path, options: Options) -> Contents:
    text = files.read_text(path)
    if read_touchstone.recognises(path):
        return Contents(read_touchstone.read(path, text, options.renormalised), [], [])
    if read_cst.recognises(text):
        curves = read_cst.read(path, text)
        return Contents(curves, [], [curve.label for curve in curves if not curve.part])
    return read_table.read(path, options.leg_names, options.default_ghz)


def lacking_part(curves: list[Curve]) -> str | None:
    """What these curves lack to make a complex number."""
    parts = {curve.part for curve in curves}
    has_magnitude = not parts.isdisjoint({"mag", "db", "t2"})
    has_phase = not parts.isdisjoint({"deg", "rad", "angle", "phase"})
    if parts.issuperset({"re", "im"}) or (has_magnitude and has_phase):
        return None
    if has_magnitude:
        return "phase"
    if "re" in parts:
        return "im"
    if "im" in parts:
        return "re"
    return "mag"


def by_position(path: Path, held: list[SParameter], label: str) -> list[SParameter]:
    """S31 of a Touchstone file whose ports have names: the third row's first entry."""
    found = NUMBERED_LABEL.fullmatch(label)
    if not found or not read_touchstone.recognises(path):
        return []
    ports = dict.fromkeys((s.out_port, s.out_mode) for s in held)
    number = {port: n for n, port in enumerate(ports, 1)}
    for s in held:
        position = (number[s.out_port, s.out_mode], number[s.in_port, s.in_mode])
        if position == (int(found["out"]), int(found["into"])):
            if not s.is_copolar_transmission():
                cause = f"--curve names {s.label}, which is not a co-polar transmission"
                raise BadInput(f"{path}: {cause}; leave it out, and the ports' names decide")
            return [s]
    return []


def transmission_label(path: Path, curves: list[Curve], chosen: str | None) -> str:
    """Which of a file's curves to take. By reciprocity, either direction will do."""
    labels = list(dict.fromkeys(curve.label for curve in curves))
    if OUR_T in labels:
        ours = [curve for curve in curves if curve.label == OUR_T]
        if len(labels) == 1 or not (chosen or lacking_part(ours)):
            return OUR_T
    quoted = ", ".join(labels[:MAX_QUOTED_LABELS])
    held = s_parameters(labels)
    if not held:
        raise BadInput(f"{path}: {quoted}: not an S-parameter's plain part; {headings.ACCEPTED}")

    if chosen:
        chosen_label = headings.parse(chosen.lower()).label
        candidates = [s for s in held if s.label == chosen_label]
        candidates = candidates or by_position(path, held, chosen_label)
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


def check_one_kind(curves: list[Curve]) -> None:
    """Tables of t and S-parameters differ in their conventions, and two modes in their values."""
    kinds: dict[str, Curve] = {}
    for label, curve in {curve.label: curve for curve in curves}.items():
        modes = [s.out_mode for s in s_parameters([label])]
        kinds["".join(modes)] = curve
    if len(kinds) > 1:
        first, second = list(kinds.values())[:2]
        cause = f"holds {second.label}, and {first.path} holds {first.label}"
        raise BadInput(f"{second.path}: {cause}; give one kind of curve in one command")


def check_both_parts(contents: Contents) -> None:
    """Refuse what cannot make a complex transmission, and quote what was not understood."""
    if not contents.curves and not contents.unread:
        remedy = "export the transmission with its phase"
        raise BadInput(f"{contents.listed[0].where}: lists cells, but no S-parameter; {remedy}")
    lacking = lacking_part(contents.curves)
    if not lacking:
        return
    if contents.curves:
        cause = f"{contents.curves[0].where}: no {lacking} for this run in any file"
    else:
        cause = f"{contents.listed[0].where}: lists cells, but no S-parameter"
    if contents.unread:
        quoted = ", ".join(list(dict.fromkeys(contents.unread))[:MAX_QUOTED_LABELS])
        cause += f" (not understood: {quoted})"
    raise BadInput(f"{cause}; {headings.ACCEPTED}")


def read(paths: list[Path], options: Options) -> Contents:
    """The files' transmissions, in the parts re, im, mag and phase, and the cells they list."""
    everything = Contents(curves=[], listed=[], unread=[])
    for path in paths:
        contents = read_any(path, options)
        everything.unread.extend(contents.unread)
        if contents.curves:
            everything.curves.extend(transmission_curves(path, contents.curves, options))
        elif contents.listed:
            everything.listed.extend(contents.listed)
        else:
            raise BadInput(f"{path}: has a header but no rows")
    check_both_parts(everything)
    check_one_kind(everything.curves)
    return everything
