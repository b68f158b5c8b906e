"""From a look-up table (LUT) of cells to a transmitarray lens that can be ordered.

The lens asked for    layout.py       the aperture and the sites in it
                      optics.py       the wave from the feed to each site, and on into the beam
Its design            design.py       the steps, from top to bottom: start here
                      choice.py       which cells can be etched, and which goes to each site
Its prediction        periodic.py     what each site transmits, by local periodicity
                      pattern.py      gain, cuts and efficiencies from what the sites transmit
Its artwork           copper.py       the outlines of each sheet
                      clearance.py    the narrowest trace and gap
                      order.py        Gerber, DXF and the stack-up sheet
Its folder            output.py       all files, written together
                      picture.py      lens.png

The layout and the artwork import nothing of the prediction.
"""
