"""One-sheet frequency-selective surfaces from a class-prior VAE (Kim and Hong, JEES 24(2), 2024).

The files, in reading order. Equation and figure numbers are that paper's.

    board      the substrate, the period and the band
    shapes     the four classes of cell, their dimensions and their copper
    dataset    cells and their solved reflection
    model      the encoder, the generators and the decoder, Fig. 5
    losses     what they are trained to minimise, eqs. 4 to 6
    training   a trained VAE, from its file or anew
    targets    a curve to follow, or pass and stop bands
    swarm      the search of the latent space
    design     the solver's choice among the swarms' cells, and its verdict
    report     the errors on the test cells
    pictures   design.png and latent.png
"""
