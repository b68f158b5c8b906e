"""How a table that was designed for normal incidence does at other angles."""

from itertools import product

import numpy as np

import mom
from common import phases, tables
from common.responses import Response
from design.band_table import mean_field


def section(lut: Response) -> str:
    rows = []
    for theta_deg, pol in product((15, 30, 45), ("te", "tm")):
        t, _ = mom.solve(lut.stack, lut.w, lut.freq_ghz, theta_deg, 0, pol)
        t2 = np.abs(t) ** 2
        error_deg = phases.miss_deg(t / mean_field(t), phases.TABLE_DEG[:, None])
        rms_deg = np.sqrt(np.mean(error_deg**2))
        efficiency = abs(mean_field(t)[0]) ** 2
        rows.append([theta_deg, pol, t2.mean(), t2.min(), rms_deg, error_deg.max(), efficiency])
    header = ["theta", "pol", "mean t2", "least t2", "relative phase error, rms", "worst"]
    return tables.markdown("The table at oblique incidence", [*header, "lens efficiency"], rows)
