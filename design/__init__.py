"""From the generator's samples to designs that can be ordered: search, verification, rankings."""
