"""Files to and from CST and HFSS. docs/cst_hfss.md is the guide, and ingest.py the command.

Out: sweeps.py and touchstone.py. In, in the order in which ingest.py uses them:

    results.py      picks each file's reader, and the transmission among its curves
    read_*.py       one reader per format; headings.py reads their column headings into curves.py
    joining.py      finds each run's cell
    spectra.py      merges a cell's curves, and interpolates them
    conventions.py  decibels, the sign of the phase, and the reference planes
    comparison.py   checks the outcome against our own solver
"""
