"""The default recipe, not the paper's: a surrogate that corrects the semianalytical circuit.

Equations C1 to C10 are written out in docs/circuit.md. Read circuit.py first.
"""
