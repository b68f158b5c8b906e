"""Files to and from CST and HFSS. docs/cst_hfss.md is the guide, and ingest.py the command.

Out: sweeps.py and touchstone.py. In, in the order in which ingest.py uses them:

    results.py        picks each file's reader, and the transmission among its curves
    read_*.py         one reader per format; headings.py reads their column headings into curves.py
    numbering.py      gives runs without parameters those of a list of cells
    incidence.py      refuses runs that may be at oblique incidence
    joining.py        finds each run's cell
    repeats.py        keeps a cell's last mesh pass, and refuses another swept variable
    spectra.py        merges a cell's curves, and takes them to our frequencies by interpolation.py
    conventions.py    decibels, the sign of the phase, and the reference planes
    comparison.py     checks the outcome against our solver: fitting.py, mistakes.py, layer_order.py
    accumulation.py   adds it to the results that the output file already holds
"""
