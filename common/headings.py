"""What a column's heading says. Headings come in lower case.

    heading                                   label              part   parameters
    szmin(1),zmax(1) (7) [phase in degrees]   s(zmin:1,zmax:1)   deg    3d run id = 7
    db(s(top:1,base:1)) [] - w1='0.5mm'       s(top:1,base:1)    db     w1 = 0.5mm
    s21_re                                    s(2:1,1:1)         re
    t2_18.5                                   t                  t2     freq = 18.5ghz
    pow(mag(s21),2)                           'pow(mag(s21),2)'

A heading counts as an S-parameter only if every word and sign in it is understood. Any other, like
the last, keeps its text as its label, for a refusal to quote.
"""

import re
from collections.abc import Collection
from functools import cache
from typing import Literal, NamedTuple

from common.errors import BadInput

# A run's parameters as written, with or without a unit: {"w1": "0.5mm", "theta": "0"}.
Params = dict[str, str]
# What a curve shows of a complex number: "t2" is |T|^2, "angle" a phase that states no unit, and ""
# is unknown. No file holds "phase", the unit phasor that an import makes of every angle.
Part = Literal["re", "im", "mag", "db", "t2", "deg", "rad", "angle", "phase", ""]

OUR_T = "t"  # the label of a transmission that is already in our conventions
RUN_ID = "3d run id"  # CST's run number, which is kept among the parameters
MESH_PASS = "pass"  # the step of an adaptive mesh, likewise
GHZ_PER_UNIT = {"hz": 1e-9, "khz": 1e-6, "mhz": 1e-3, "ghz": 1.0, "thz": 1e3}
QUANTITY = re.compile(r"(?P<number>[-+]?\d{0,20}[.,]?\d+(?:e[-+]?\d\d?)?) *(?P<unit>[a-z°]*)")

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
        (?: [ ] (?:[cmnu]?m|meter|mil|in|deg|degrees|rad|°) (?!\w|[ ]*=) )?  # and a unit apart
    )""",
    re.VERBOSE,
)
RUN_NUMBER_NAME = r"(?:3d[ _]?)?run[ _-]?(?:id|no|nr|number)?"
MESH_PASS_NAME = r"(?:(?:mesh|adaptive)[ _]?)?pass"
LONG_NAMES = re.compile(rf"(?<!\w)(?:(?P<run>{RUN_NUMBER_NAME})|{MESH_PASS_NAME}) *=")
CST_RUN_NUMBER = re.compile(r"(?<= )\((\d+)\)")
CST_FOLDER = re.compile(r"^(?:1d results\\)?s-parameters?[\\/: ]+")
# What is left of "(w1=1, w2=2)" and of "[] - setup1 : sweep w1='1mm'" without the assignments.
EMPTIED = re.compile(r"[({][ ,;']*[)}]|(?<=[\])]) - (?:\w+ ?: ?\w+)?[ ,;']*$|[ -]'[ ']*$")
# The two forms of a heading, in which @ stands for the S-parameter. HFSS numbers a second copy _1.
FUNCTION_FORM = re.compile(r"(?P<words>\w+) ?\(@\)(?:_\d+)? *(?:[\[(](?P<unit>[\w°]*)[\])])?")
TAGGED_FORM = re.compile(r"[\w :]*@[\w°\s:/,()\[\]-]*")
WORD = re.compile(r"[a-z\d]+|°")
S_LABEL = re.compile(
    r"s\((?P<out_port>[^,]+):(?P<out_mode>\w+),(?P<in_port>[^,]+):(?P<in_mode>\w+)\)"
)
MAX_LABEL_LENGTH = 100

MEANINGS = {
    "re": ("re", "real"),
    "im": ("im", "imag", "imaginary"),
    "mag": ("mag", "magnitude", "abs", "amplitude"),
    "linear": ("lin", "linear"),
    "db": ("db", "db20"),
    "angle": ("phase", "pha", "arg", "ang", "cang", "angle"),
    "deg": ("deg", "degree", "degrees", "°"),
    "rad": ("rad", "radian", "radians"),
}
MEANING_OF_WORD = {word: meaning for meaning, words in MEANINGS.items() for word in words}
FILLERS = ("in", "of", "part", "unwrapped")
# All that a heading may say of its S-parameter, with the meanings in alphabetical order.
PARTS: dict[str, Part] = {
    "": "",
    "re": "re",
    "im": "im",
    "mag": "mag",
    "linear mag": "mag",
    "db": "db",
    "db mag": "db",
    "angle": "angle",
    "deg": "deg",
    "angle deg": "deg",
    "rad": "rad",
    "angle rad": "rad",
}
ACCEPTED = (
    "export the plain S-parameter as mag or dB with ang_deg, or as re and im; in a table, name the"
    " columns s21_mag or s21_db with s21_deg or s21_rad, s21_re with s21_im, or t2 with phase_deg"
)
# The columns of our tables and of the authors'. Each may end in its frequency, as in t2_18.5.
GHZ_SUFFIX = r"(?:[_ ](?P<ghz>[\d.,]+))?"
OUR_COLUMNS: dict[Part, re.Pattern[str]] = {
    "t2": re.compile(r"(?:t2|t.?square|efficiency)" + GHZ_SUFFIX),
    "deg": re.compile(r"(?:phase.?deg|t.?pha|pha)" + GHZ_SUFFIX),
    "re": re.compile(r"t[_ .]re" + GHZ_SUFFIX),
    "im": re.compile(r"t[_ .]im" + GHZ_SUFFIX),
}


class Heading(NamedTuple):
    label: str
    part: Part
    params: Params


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


def with_short_names(text: str) -> str:
    """Every spelling of the run number and of the mesh pass, as "run=" and "pass="."""
    if "run" not in text and "pass" not in text:  # far quicker than the search
        return text
    return LONG_NAMES.sub(lambda found: "run=" if found["run"] else f"{MESH_PASS}=", text)


def assignments(text: str) -> Params:
    """Every name=value in a text: "{w1=0.5; $w2 = '16um'}" -> {"w1": "0.5", "w2": "16um"}."""
    params = dict(ASSIGNMENT.findall(with_short_names(text)))
    if "run" in params:
        params[RUN_ID] = params.pop("run")
    return params


def port_and_mode(port: str) -> str:
    """CST's "zmin(2)" as HFSS's "zmin:2". A port that names no mode has the first."""
    port = port.strip(" )").replace("(", ":")
    if ":" in port:
        return port
    return f"{port}:1"


@cache  # a file repeats a few forms thousands of times
def named_part(form: str) -> Part | None:
    """The part that "db(@) []" or "@/abs,db" names. None unless all of it is understood."""
    function = FUNCTION_FORM.fullmatch(form)
    if function:
        words = WORD.findall(function["words"])
        unit = function["unit"]
        if unit in ("deg", "rad") and words[-1:] in (["deg"], ["rad"]):
            words.pop()  # HFSS can show ang_deg in radians
        if unit:
            words.append(unit)
    elif TAGGED_FORM.fullmatch(form):
        words = WORD.findall(form)
    else:
        return None
    meanings = {MEANING_OF_WORD.get(word, "?") for word in words if word not in FILLERS}
    return PARTS.get(" ".join(sorted(meanings)))


def resembles_result(heading: str) -> bool:
    """Whether a heading mentions an S-parameter or a part, understood or not."""
    if parse_ours(heading) or S_PARAMETER.search(heading):
        return True
    return any(word in MEANING_OF_WORD for word in WORD.findall(heading))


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
    params = assignments(heading)
    # The names of ports and parameters must not be taken for a part or a run number.
    expression = ASSIGNMENT.sub("", with_short_names(CST_FOLDER.sub("", heading)))
    s_parameters = S_PARAMETER.findall(expression)
    form = S_PARAMETER.sub("@", expression).replace("|@|", "mag @")
    run_numbers = CST_RUN_NUMBER.findall(form)
    if run_numbers:
        params[RUN_ID] = run_numbers[-1]

    part = named_part(EMPTIED.sub("", CST_RUN_NUMBER.sub("", form)).strip())
    if part is None or len(s_parameters) != 1:
        return Heading(f"'{heading[:MAX_LABEL_LENGTH]}'", "", params)
    out, into = (port_and_mode(port) for port in s_parameters[0] if port)
    return Heading(f"s({out},{into})", part, params)


def ghz_per_unit(where: str, heading: str) -> float:
    """The factor that takes a column of frequencies to GHz."""
    found = FREQUENCY.fullmatch(heading)
    if not found or not found["unit"]:
        wanted = "a frequency with its unit, like 'Freq [GHz]'"
        raise BadInput(f"{where}: '{heading[:40]}' is not {wanted}")
    return GHZ_PER_UNIT[found["unit"]]


def number_of(found: re.Match[str]) -> float:
    """Of a match of QUANTITY."""
    return float(found["number"].replace(",", "."))


def quantity(where: str, name: str, text: str, units: Collection[str]) -> tuple[float, str]:
    """A parameter's text, such as "0.5mm", as its number and its unit: one of `units`, or ""."""
    found = QUANTITY.fullmatch(text.lower())
    if not found or (found["unit"] and found["unit"] not in units):
        wanted = "a number"
        if units:
            wanted += f", bare or in {'|'.join(units)}"
        raise BadInput(f"{where}: {name} = {text[:40]!r} is not {wanted}")
    return number_of(found), found["unit"]


def stated_ghz(where: str, heading: Heading) -> float:
    """The frequency that a heading such as t2_18.5 holds."""
    value, unit = quantity(where, "freq", heading.params["freq"], GHZ_PER_UNIT)
    return value * ghz_per_unit(where, f"freq {unit}")


def s_parameters(labels: list[str]) -> list[SParameter]:
    matches = (S_LABEL.fullmatch(label) for label in labels)
    return [SParameter(found.string, **found.groupdict()) for found in matches if found]
