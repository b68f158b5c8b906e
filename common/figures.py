"""How every picture is written."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from common import files
from common.files import File

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T2 = "$|T|^2$"


@contextmanager
def figure(path: File, width_inch: float, height_inch: float, dpi: int = 110) -> Iterator["Figure"]:
    """Yield a figure to draw on, and save it as a PNG file."""
    from matplotlib.figure import Figure  # takes half a second

    drawing = Figure((width_inch, height_inch), layout="constrained")
    yield drawing
    with files.atomic(path) as scratch:
        drawing.savefig(scratch, format="png", dpi=dpi)
