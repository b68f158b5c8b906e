"""Write resonators.csv: a Huygens cell that is no cross, as another simulator would export it.

A dielectric pillar has an electric and a magnetic resonance, which its diameter and height move
apart or together. This is a textbook model of two Lorentzian dipoles, not a solved structure.
"""

from pathlib import Path

import numpy as np

WAVELENGTH_NM = 1550


def transmission(diameter_nm: float, height_nm: float, pitch_nm: float) -> complex:
    """Under exp(-iwt). Each dipole radiates more strongly where the pillars stand closer."""
    electric_nm = 1.9 * diameter_nm + 1.2 * height_nm + 240
    magnetic_nm = 1.5 * diameter_nm + 2.8 * height_nm + 90
    width_nm = 45 * (900 / pitch_nm) ** 2
    loss_nm = 1
    t = 1 + 0j
    for resonance_nm in (electric_nm, magnetic_nm):
        t -= width_nm / (width_nm + loss_nm + 1j * (WAVELENGTH_NM - resonance_nm))
    return t


if __name__ == "__main__":
    lines = ["diameter [nm],height [nm],pitch [nm],t2,phase_deg"]
    rng = np.random.default_rng(0)
    for cell in rng.integers([380, 160, 800], [721, 281, 1001], (1500, 3)).tolist():
        t = transmission(*cell)
        lines.append(",".join(map(str, cell)) + f",{abs(t) ** 2:.4f},{np.angle(t, deg=True):.2f}")
    Path(__file__).with_name("resonators.csv").write_text("\n".join(lines) + "\n")
