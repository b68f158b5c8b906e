"""mamba-ssm, imported from its unpacked source and given our weights (docs/peer.md)."""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from benchmarks.convolution import StandIns
from common.errors import BadInput
from kernels.trial import first_line
from mamba import Backbone, Matrices

RELEASE = "2.3.2.post1"  # whose source this file follows
NEEDS = ("einops", "huggingface_hub", "packaging", "transformers", "triton")
PATHS = {"fused": True, "unfused": False}  # its use_mem_eff_path
CHUNK = 32  # its fastest at a cell's lengths; its default of 256 is mostly padding
MAX_SEQUENCES = 2**14  # in a pass: it holds states of 320 KiB for each, at the paper's size
# Where it looks for causal-conv1d's functions.
CONVOLUTIONS = {
    "modules.mamba2": ("causal_conv1d_fn", "causal_conv1d_update"),
    "ops.triton.ssd_combined": ("causal_conv1d_fwd_function", "causal_conv1d_bwd_function"),
}
# Our name for each weight of a layer, and the peer's.
WEIGHT_NAMES = {
    "mixer_gain": "norm.weight",
    "w_in.weight": "mixer.in_proj.weight",
    "conv": "mixer.conv1d.weight",
    "conv_bias": "mixer.conv1d.bias",
    "dt_bias": "mixer.dt_bias",
    "A_log": "mixer.A_log",
    "D": "mixer.D",
    "gain": "mixer.norm.weight",
    "w_out.weight": "mixer.out_proj.weight",
    "mlp_gain": "norm2.weight",
    "w1.weight": "mlp.fc1.weight",
    "w2.weight": "mlp.fc2.weight",
}


class Peer(NamedTuple):
    description: str
    mixer_model: Callable[..., nn.Module]  # its MixerModel
    chunk_scan: Callable[..., Tensor]  # its mamba_chunk_scan_combined
    generation: ModuleType  # has its decoding cache, InferenceParams

    def scan(self, x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, chunk: int) -> Tensor:
        """The y of kernels.scan. All heads are one of the peer's groups."""
        return self.chunk_scan(x, dt, A, B[:, :, None], C[:, :, None], chunk)


def supply_convolutions() -> bool:
    """Put stand-ins wherever the peer found no causal-conv1d. Returns whether any was needed."""
    stand_ins = StandIns()
    needed = False
    for module_name, names in CONVOLUTIONS.items():
        module = import_module(f"mamba_ssm.{module_name}")
        for name in names:
            if getattr(module, name) is None:
                setattr(module, name, getattr(stand_ins, name))
                needed = True
    return needed


def import_peer() -> Peer:
    # The package imports Mamba-1's C++ extension, which nothing here calls.
    sys.modules.setdefault("selective_scan_cuda", ModuleType("selective_scan_cuda"))
    version = import_module("mamba_ssm").__version__
    convolution = "compiled stand-ins for " if supply_convolutions() else ""
    return Peer(
        f"peer: mamba-ssm {version}, with {convolution}causal-conv1d",
        import_module("mamba_ssm.models.mixer_seq_simple").MixerModel,
        import_module("mamba_ssm.ops.triton.ssd_combined").mamba_chunk_scan_combined,
        import_module("mamba_ssm.utils.generation"),
    )


def load(folder: Path) -> Peer:
    """Import all of the peer that will be used, or say in one line what is missing."""
    if not (folder / "mamba_ssm" / "__init__.py").is_file():
        raise BadInput(f"{folder}: holds no mamba_ssm package; docs/peer.md says how to fetch it")
    missing = [name for name in NEEDS if not find_spec(name)]
    if missing:
        raise BadInput(f"mamba-ssm needs more packages: pip install {' '.join(missing)}")
    entry = str(folder.resolve())
    sys.path.insert(0, entry)
    try:
        return import_peer()
    except Exception as error:  # another release, or another Triton, may raise anything
        cause = f"mamba-ssm cannot be imported ({first_line(error)})"
        raise BadInput(f"{folder}: {cause}; this was written for release {RELEASE}") from error
    finally:
        sys.path.remove(entry)


def peer_weights(ours: Backbone) -> dict[str, Tensor]:
    """Our weights, under the peer's names and in its shapes."""
    weights = {"norm_f.weight": ours.gain.detach()}
    for n, layer in enumerate(ours.each_layer()):
        for name, weight in layer.state_dict().items():
            if name == "conv":
                weight = rearrange(weight, "tap channel -> channel 1 tap")
            weights[f"layers.{n}.{WEIGHT_NAMES[name]}"] = weight
    return weights


class NoProjection(nn.Identity):
    """The fused path reads these two, and then leaves the product out."""

    weight = None
    bias = None


class PeerBackbone(nn.Module):
    """The peer's model with a copy of our weights, and all that a network asks of a Backbone."""

    both_ways = Backbone.both_ways

    def __init__(self, peer: Peer, ours: Backbone, fused: bool) -> None:
        super().__init__()
        self.peer = peer
        self.each_layer = ours.each_layer  # so that a generator samples in parts as large as ours
        first = ours.each_layer()[0]
        _, head_dim, state = first.mixer_weights().sizes()
        self.model = peer.mixer_model(
            d_model=len(ours.gain),
            n_layer=len(ours.layers),
            d_intermediate=first.w2.in_features,
            vocab_size=1,
            ssm_cfg={
                "layer": "Mamba2",
                "d_state": state,
                "headdim": head_dim,
                "chunk_size": CHUNK,
                "use_mem_eff_path": fused,
            },
            norm_epsilon=ours.eps,
            rms_norm=True,
            fused_add_norm=True,
            residual_in_fp32=True,
        )
        self.model.embedding = nn.Identity()  # the networks bring their own
        self.model.load_state_dict(peer_weights(ours))

    def forward(self, h: Tensor) -> Tensor:
        if len(h) > MAX_SEQUENCES:
            return torch.cat([self.forward(piece) for piece in h.split(MAX_SEQUENCES)])
        return self.model(h).float()

    @torch.no_grad()
    def prefill(self, h: Tensor, target: Tensor, steps: int) -> tuple[Tensor, object]:
        """Like ours, it reads each prefix once. Each sample then gets a copy of its states."""
        L = h.shape[1]
        cache = self.peer.generation.InferenceParams(L + steps, max_batch_size=len(target))
        last = self.model(h, cache)[:, -1]
        for layer, states in cache.key_value_memory_dict.items():
            # In the precision of the products: 16 bits halve the traffic of each step.
            cache.key_value_memory_dict[layer] = [state.to(last.dtype)[target] for state in states]
        cache.seqlen_offset = L  # any but 0 tells it to take single steps
        return last.float(), cache

    @torch.no_grad()
    def step(self, h: Tensor, cache: object) -> Tensor:
        return self.model(h[:, None], cache)[:, 0].float()

    def projections(self) -> list[Tensor]:
        names = [WEIGHT_NAMES[f"{matrix}.weight"] for matrix in Matrices._fields]
        layers = self.model.get_submodule("layers").children()
        return [layer.get_parameter(name) for layer in layers for name in names]

    def bare_mixer(self) -> nn.Module:
        """Strip the first mixer of both projections, and return it: it then does as ours does."""
        mixer = self.model.get_submodule("layers.0.mixer")
        mixer.in_proj = NoProjection()
        mixer.out_proj = NoProjection()
        return mixer
