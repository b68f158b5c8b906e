"""The type of an autograd function's `ctx`, with the members that torch leaves undeclared."""

from torch import Tensor
from torch.autograd.function import FunctionCtx


class Context(FunctionCtx):
    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]
