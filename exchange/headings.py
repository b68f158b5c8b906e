"""What a column's heading says. Headings come in lower case.

    heading                                   label              part   parameters
    szmin(1),zmax(1) (7) [phase in degrees]   s(zmin:1,zmax:1)   deg    3d run id = 7
    db(s(top:1,base:1)) [] - w1='0.5mm'       s(top:1,base:1)    db     w1 = 0.5mm
    s21_re                                    s(2:1,1:1)         re
    t2_18.5                                   t                  t2     freq = 18.5ghz
    mag(v1) [v]                               mag(v1) [v]        mag

The last is no S-parameter, so it keeps its heading as its label, for the refusal to quote.
"""

import re
from typing import NamedTuple

from common.errors import BadInput
from exchange.curves import OUR_T, RUN_ID, Params, Part
from exchange.units import GHZ_PER_UNIT

# "freq [ghz]", "frequency / thz", "f_mhz", or one of these without its unit.
FREQUENCY = re.compile(r"f(?:req|requency)?[\W_]*+(?P<unit>[kmgt]?hz)?\W*")

CST_PORT = r"(?:zmin|zmax|\d+)(?:\(\d+\))?"  # a name or a number, then perhaps the mode
S_PARAMETER = re.compile(
    rf"""(?<![a-z]) s (?:
          \( ([^(),]+) , ([^(),]+) \)     # HFSS: s(floquetport2:1,floquetport1:1)
        | ({CST_PORT}) , ({CST_PORT})     # CST: szmin(1),zmax(1) or s2,1
        | (\d) (\d)                       # s21
    )""",
    re.VERBOSE,
)
ASSIGNMENT = re.compile(
    r"""(?<!\w) \$? (\w+) [ ]* = [ ]* '?  # the name, without HFSS's $
    (   [^\s;'(){}]* [^\s;'(){},]         # the value, which a comma may divide but not end,
        (?: [ ] (?:mm|um|mil) \b )?       # and its unit, if that stands apart
    )""",
    re.VERBOSE,
)
ARITHMETIC = re.compile(r"[*+^]|^-")
CST_RUN_NUMBER = re.compile(r"\((\d+)\)")
WORD = re.compile(r"[a-z]+\d*")
MAX_LABEL_LENGTH = 60

PART_WORDS: dict[Part, tuple[str, ...]] = {
    "re": ("re", "real"),
    "im": ("im", "imag", "imaginary"),
    "mag": ("mag", "magnitude", "abs"),
    "db": ("db", "db20"),
    "deg": ("deg", "degrees", "phase", "pha", "arg"),
    "rad": ("rad", "radians"),
}
# The columns of our tables and of the authors'. Each may end in its frequency, as in t2_18.5.
GHZ_SUFFIX = r"(?:[_ ](?P<ghz>[\d.,]+))?"
OUR_COLUMNS: dict[Part, re.Pattern[str]] = {
    "t2": re.compile(r"(?:t2|t.?square|efficiency)" + GHZ_SUFFIX),
    "deg": re.compile(r"(?:phase.?deg|t.?pha|pha)" + GHZ_SUFFIX),
    "re": re.compile(r"t.re" + GHZ_SUFFIX),
    "im": re.compile(r"t.im" + GHZ_SUFFIX),
}


class Heading(NamedTuple):
    label: str
    part: Part
    params: Params


def assignments(text: str) -> Params:
    """Every name=value in a text: "{w1=0.5; $w2 = '16um'}" -> {"w1": "0.5", "w2": "16um"}."""
    return dict(ASSIGNMENT.findall(text))


def port_and_mode(port: str) -> str:
    """CST's "zmin(2)" as HFSS's "zmin:2". A port that names no mode has the first."""
    port = port.strip(" )").replace("(", ":")
    if ":" in port:
        return port
    return f"{port}:1"


def named_part(text: str) -> Part:
    """The last word decides, since a unit follows its quantity: "abs,db", "ang_deg() [rad]"."""
    for word in reversed(WORD.findall(text)):
        for part, words in PART_WORDS.items():
            if word in words:
                return part
    return ""


def parse_ours(heading: str) -> Heading | None:
    for part, pattern in OUR_COLUMNS.items():
        found = pattern.fullmatch(heading)
        if found and found["ghz"]:
            return Heading(OUR_T, part, {"freq": found["ghz"] + "ghz"})
        if found:
            return Heading(OUR_T, part, {})
    return None


def parse(heading: str) -> Heading:
    ours = parse_ours(heading)
    if ours:
        return ours
    # The names of ports and parameters must not be taken for a part or a run number.
    rest = S_PARAMETER.sub(" ", ASSIGNMENT.sub("", heading))

    s_parameter = S_PARAMETER.search(heading)
    if s_parameter and not ARITHMETIC.search(rest):
        out, into = (port_and_mode(port) for port in s_parameter.groups() if port)
        label = f"s({out},{into})"
    else:
        label = heading[:MAX_LABEL_LENGTH]

    params = assignments(heading)
    run_numbers = CST_RUN_NUMBER.findall(rest)
    if run_numbers:
        params[RUN_ID] = run_numbers[-1]
    return Heading(label, named_part(rest), params)


def ghz_per_unit(where: str, heading: str) -> float:
    """The factor that takes a column of frequencies to GHz."""
    found = FREQUENCY.fullmatch(heading)
    if not found or not found["unit"]:
        wanted = "a frequency with its unit, like 'Freq [GHz]'"
        raise BadInput(f"{where}: '{heading[:40]}' is not {wanted}")
    return GHZ_PER_UNIT[found["unit"]]
