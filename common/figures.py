"""How every picture is written."""

from collections.abc import Iterator
from contextlib import contextmanager

lazy from matplotlib.figure import Figure

from common import files
from common.files import File

T2 = "$|T|^2$"


@contextmanager
def figure(path: File, width_inch: float, height_inch: float, dpi: int = 110) -> Iterator[Figure]:
    """Yield a figure to draw on, and save it as a PNG file."""
    drawing = Figure((width_inch, height_inch), layout="constrained")
    yield drawing
    with files.atomic(path) as scratch:
        drawing.savefig(scratch, format="png", dpi=dpi)
