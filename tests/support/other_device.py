"""A device that computes on the CPU, and is as strict as a GPU about where tensors are.

Registering it changes PyTorch for the whole process, so it has a process of its own.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

aten = torch.ops.aten
CPU = torch.device("cpu")
_CROSSING = {aten.copy_.default, aten._to_copy.default}
_INDEXING = {aten.index.Tensor, aten.index_put_.default, aten._index_put_impl_.default}


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, values.shape, **layout, dtype=values.dtype, device="other:0"
        )
        self.inner = values
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), options=None):
        return _run(function, arguments, options or {})


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        return _run(function, arguments, options or {})


def _run(function, arguments, options):
    tensors = [x for x in tree_leaves((arguments, options)) if isinstance(x, torch.Tensor)]
    is_here = any(isinstance(x, Elsewhere) for x in tensors)
    target = options.get("device")
    if not is_here and (target is None or target.type != "other"):
        return function(*arguments, **options)
    if function is aten._conj.default:
        # A wrapper cannot carry the bit that marks a lazy conjugate.
        return Elsewhere(arguments[0].inner.conj_physical())
    # As on a GPU, a single number or an index may come from the CPU.
    strays = [x for x in tensors if not isinstance(x, Elsewhere) and x.ndim]
    is_indexed = function in _INDEXING and isinstance(arguments[0], Elsewhere)
    if is_here and strays and function not in _CROSSING and not is_indexed:
        raise RuntimeError(f"{function} got tensors on two devices.")
    real, real_options = tree_map_only(Elsewhere, lambda x: x.inner, (arguments, options))
    result = function(*real, **real_options | ({"device": CPU} if target else {}))
    if target == CPU or (
        function is aten.copy_.default and not isinstance(arguments[0], Elsewhere)
    ):
        return result
    result = tree_map(lambda x: Elsewhere(x) if isinstance(x, torch.Tensor) else x, result)
    return return_and_correct_aliasing(function, arguments, options, result)


def register():
    _setup_privateuseone_for_python_backend("other", Backend())
    torch.autograd.set_multithreading_enabled(False)
    Factories().__enter__()
