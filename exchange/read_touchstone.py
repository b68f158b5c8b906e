"""Read a Touchstone file of one run. scikit-rf reads the numbers; the comments say which run.

From CST:

    ! Parameters = {w1=0.5; w2=1.2}
    ! Touchstone port 1 = CST MWS port Zmax ("") mode 1
    ! Touchstone port 2 = CST MWS port Zmin ("") mode 1
    # GHz S RI R 0
    18  0.1 0.2  0.7 -0.6  0.7 -0.6  0.2 0.1

From HFSS:

    ! Variables:
    !  w1 = 500um
    # GHZ S MA
    ! Port[1] = FloquetPort1:1

The parameters of NAME.s2p may also stand in NAME-parameter.txt, as lines of w1=0.5.
"""

import io
import re
from itertools import product
from pathlib import Path
from typing import NamedTuple

from numpy.typing import NDArray
lazy import skrf

import mom
from common import files, headings
from common.errors import BadInput
from exchange.curves import Curve

SUFFIX = re.compile(r"\.(s\d\d?p|ts)", re.IGNORECASE)
OPTION_LINE = re.compile(r"^[ \t]*#(?P<options>[^!\n]*)", re.MULTILINE)
# The options in the order that scikit-rf demands, each with its default first.
OPTIONS = (("ghz", "hz", "khz", "mhz"), ("s", "y", "z", "g", "h"), ("ma", "db", "ri"))
INFORMATION = re.compile(r"\[begin information\].*?\[end information\]", re.IGNORECASE | re.DOTALL)
HALF_MATRIX = re.compile(r"\[matrix format\]\s+[lu]", re.IGNORECASE)  # lower or upper
CST_PORT_COMMENT = re.compile(
    r'touchstone port \d+ *= *cst \w+ port (?P<port>\w+) *\(".*"\)(?: *mode *(?P<mode>\d+))?'
)


class Network(NamedTuple):
    freq_ghz: NDArray  # (freq,)
    s: NDArray  # complex (freq, out, into)
    comments: str
    hfss_ports: list[str]  # their names, if the file is HFSS's


def recognises(path: Path) -> bool:
    return bool(SUFFIX.fullmatch(path.suffix))


def ordered_options(line: re.Match[str]) -> str:
    """The format allows any order, and omissions: "# RI R 377 MHz" -> "# mhz s ri r 377"."""
    words = line["options"].lower().split()
    ordered: list[str] = []
    for choices in OPTIONS:
        given = [word for word in words if word in choices]
        if len(given) > 1:
            raise ValueError(f"its option line says both {given[0]} and {given[1]}")
        ordered += given or choices[:1]
    resistance = [word for word in words if word not in ordered]
    if resistance and resistance[0] != "r":
        raise ValueError(f"its option line says {resistance[0][:40]!r}")
    return " ".join(["#", *ordered, *resistance, ""])


def as_comment(block: re.Match[str]) -> str:
    return "! " + block[0].replace("\n", "\n! ")


def suit_scikit_rf(text: str) -> str:
    """The same data, in a form that scikit-rf reads correctly."""
    text = INFORMATION.sub(as_comment, text)
    text = OPTION_LINE.sub(ordered_options, text, count=1)
    if HALF_MATRIX.search(text):
        # The order means nothing here, but under 21_12 scikit-rf mirrors the empty half.
        return text.replace("21_12", "12_21")
    return text


def parse(path: Path, text: str, renormalised: bool) -> Network:
    try:
        stream = io.StringIO(suit_scikit_rf(text))
        stream.name = path.name  # its suffix gives the number of ports
        file = skrf.io.Touchstone(stream)  # not skrf.Network, which tries to unpickle its file
        s = file.s
        if renormalised:  # back to the Floquet mode's own impedance
            s = skrf.network.renormalize_s(s, file.z0, mom.ETA0_OHM)
    except (ValueError, LookupError, TypeError) as error:
        raise BadInput(f"{path}: truncated, or not Touchstone: {str(error).strip()}") from error
    # What follows a step back in frequency, such as a second run, is taken for noise data.
    if file.noise is not None or not OPTION_LINE.search(text):
        wanted = "a line like '# GHz S RI R 0', then one run whose frequencies never step back"
        raise BadInput(f"{path}: needs {wanted}")
    comments = f"{file.comments}\n{file.comments_after_option_line}"
    return Network(file.f / 1e9, s, comments, file.port_names or [])


def parameters_beside(path: Path) -> str:
    sibling = path.with_name(f"{path.stem}-parameter.txt")
    if sibling.exists():
        return files.read_text(sibling)
    return ""


def port_names(network: Network, comments: str) -> list[str]:
    """In the matrix's order: the names that CST or HFSS gave, or else the numbers."""
    count = network.s.shape[1]
    cst_ports = [f"{port}:{mode or 1}" for port, mode in CST_PORT_COMMENT.findall(comments)]
    numbers = [str(n) for n in range(1, count + 1)]
    names = cst_ports or network.hfss_ports or numbers
    return names[:count]


def read(path: Path, text: str, renormalised: bool) -> list[Curve]:
    """Re and Im of every S-parameter."""
    network = parse(path, text, renormalised)
    comments = f"{parameters_beside(path)}\n{network.comments}".lower()
    params = headings.assignments(comments)
    ports = port_names(network, comments)
    curves = []
    for out, into in product(range(len(ports)), repeat=2):
        label = headings.parse(f"s({ports[out]},{ports[into]})".lower()).label
        s = network.s[:, out, into]
        curves.append(Curve(path, str(path), params, label, "re", network.freq_ghz, s.real))
        curves.append(Curve(path, str(path), params, label, "im", network.freq_ghz, s.imag))
    return curves
