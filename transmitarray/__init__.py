"""From a look-up table (LUT) of cells to a transmitarray lens that can be ordered.

The lens asked for    layout.py       the aperture and the sites in it
                      sites.py        a layout from a file
                      feed.py         the source: cos^q or a horn, and its polarisation
                      optics.py       the wave by rays, from the feed to each site and into the beam
Its design            design.py       the steps, from top to bottom: start here
                      choice.py       the LUT, and which cell goes to each site
                      optimise.py     the steps up the full-wave gain's slope
Its models            whole.py        the whole lens for the array solver
                      beams.py        feed and receiver as plane waves
                      supercells.py   windows of a lens that is too large for that
                      spillover.py    the wave that misses the cells
                      ideal.py        local periodicity
Its figures           prediction.py   gain, pattern and power at one frequency, by each model
                      pattern.py      what is read off the cuts
                      assessment.py   the sweep and the corners
Its artwork           copper.py       the outlines of each sheet
                      clearance.py    the narrowest trace and gap
                      assembly.py     the physical boards, their plies, holes and marks
                      formats.py      Gerber, Excellon and DXF
                      order.py        a package for each board, and the sheets
Its folder            output.py       all files, written together
                      picture.py      lens.png

The layout and the artwork import nothing of the models.
"""
