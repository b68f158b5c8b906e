"""The units that CST's and HFSS's files state, by their names in lower case."""

MM_PER_UNIT = {
    "mm": 1.0,
    "mil": 0.0254,
    "nm": 1e-6,
    "um": 1e-3,
    "cm": 10.0,
    "m": 1e3,
    "meter": 1e3,
    "in": 25.4,
}
DEFAULT_LENGTH_UNIT = "mm"  # of a project whose user names none
PROJECT_UNITS = ("in", "cm", "mm", "mil", "um")  # those that --unit takes, the largest first
