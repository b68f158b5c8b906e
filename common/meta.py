"""What every stored file says of itself. It is kept as JSON beside the arrays or weights."""

from typing import Literal, NotRequired, TypedDict

FORMAT = 1
# The version of the full-wave solver, which goes up whenever its answers change.
SOLVER = 2

Json = dict[str, object]
Source = Literal["layers_sa", "fullwave", "surrogate", "outside"]  # outside: the user's solver
Recipe = Literal["default", "paper"]


class Origin(TypedDict, total=False):
    """How a file came to be."""

    format: int
    command: list[str]
    inputs: dict[str, str]  # the hash of each input file, by its path
    seed: int


class ResponseMeta(Origin, total=False):
    """Of an .npz file of cells and their transmission."""

    stack: Json  # as Stack.as_dict gives it
    source: Source  # what computed t
    solver: int  # its version, if that was the full-wave solver; version 1 did not say
    conventions: str
    # The incident wave and the grid of fullwave.py.
    theta_deg: float
    phi_deg: float
    pol: str
    refine: int
    # Of ingest.py: each finding, with the runs that it concerns.
    notes: dict[str, list[str]]
    # Of decode.py: the solves spent, and what to know before ordering the cells.
    solves: int
    verdict: list[str]
    misses: int


class BackboneSizes(TypedDict):
    """The arguments of mamba.Backbone."""

    width: int
    layers: int
    state: int
    head_dim: int
    mlp: int


class NetworkMeta(Origin):
    """Of a .pt file: all that it takes to rebuild the network."""

    recipe: Recipe
    backbone: BackboneSizes
    stack: Json
    seconds: NotRequired[float]  # spent on training it


class SurrogateMeta(NetworkMeta):
    freq_ghz: list[float]
    source: Source  # of the data that it last learned from
    size: str
    rate: NotRequired[float]  # of its pre-training
    data: NotRequired[dict[str, str]]  # the hash of each file that calibrated it, by its path
