""".pt files: weights with their meta. Nothing is unpickled but tensors."""

import io
import json
import zipfile
from collections.abc import Iterable, Mapping
from pickle import UnpicklingError

import torch
from torch import Tensor, nn

from common import device, files
from common.errors import BadInput
from common.files import File
from common.meta import FORMAT, Json


def save(path: File, kind: str, meta: Mapping[str, object], weights: Mapping[str, Tensor]) -> None:
    text = json.dumps({"format": FORMAT, **meta, "kind": kind})
    on_cpu = {name: weight.cpu() for name, weight in weights.items()}
    data = io.BytesIO()  # writing to a file, torch would turn a full disk into a RuntimeError
    torch.save({"meta": text, "weights": on_cpu}, data)
    with files.atomic(path) as scratch:
        scratch.write_bytes(data.getbuffer())


def load(path: File, kind: str, needed: Iterable[str] = ()) -> tuple[dict[str, Tensor], Json]:
    """The weights, on the CPU, and the meta of a `kind` of file, which has the `needed` keys."""
    with open(path, "rb") as file:
        try:
            # torch.load checks no checksums, so a flipped byte would become a wrong weight.
            if zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile
            file.seek(0)
            saved = torch.load(file, map_location="cpu", weights_only=True)
            weights = saved["weights"]
            meta = dict(json.loads(saved["meta"]))
        except (*files.DAMAGED, UnpicklingError) as error:
            raise BadInput(f"{path}: truncated, or not a MetaMamba checkpoint") from error
    files.check_format(path, meta)
    if meta.get("kind") != kind:
        raise BadInput(f"{path}: holds a {meta.get('kind')}, not a {kind}")
    for key in sorted(needed):
        if key not in meta:
            raise BadInput(f"{path}: does not state its {key}")
    for name, weight in weights.items():
        if not weight.isfinite().all():
            raise BadInput(f"{path}: the weights {name} are not finite")
    return weights, meta


def restore(model: nn.Module, weights: dict[str, Tensor], path: File) -> None:
    """Give a model the weights of the file `path`, and move it to the best device."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise BadInput(f"{path}: its weights do not fit the network that it describes") from error
    model.to(device.best())
