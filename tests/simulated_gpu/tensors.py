"""Tensors on the simulated device, and the rules of CUDA that each operation must obey."""

import sys
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from .state import card

aten = torch.ops.aten
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

COPIES = {"_to_copy", "copy_", "to", "_foreach_copy_"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # these take host indices, and copy them over
PRODUCTS = {"mm", "addmm", "bmm", "linear"}
READ_BY_THE_HOST = {
    "_local_scalar_dense",
    "_unique2",
    "allclose",
    "bincount",
    "equal",
    "is_nonzero",
    "item",
    "masked_select",
    "nonzero",
}


class DeviceTensor(torch.Tensor):
    """Says that it is on cuda:0, and keeps its values in `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            host.shape,
            strides=host.stride(),
            storage_offset=host.storage_offset(),
            dtype=host.dtype,
            device=torch.device("cuda", 0),
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch(op, args, kwargs or {})

    def __tensor_flatten__(self):
        """With this, `Module.to` keeps each parameter's identity."""
        return ["host"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return DeviceTensor(inner["host"])

    def __repr__(self):
        return f"DeviceTensor({self.host!r})"

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __reduce_ex__(self, protocol):
        return self.host.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        if isinstance(self, torch.nn.Parameter):
            twin = torch.nn.Parameter(twin, self.requires_grad)
        return memo.setdefault(id(self), twin)

    def untyped_storage(self):
        return self.host.untyped_storage()

    def data_ptr(self):
        return self.host.data_ptr()

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()


class DeviceMode(TorchDispatchMode):
    """Sees the operations that make a device tensor out of none."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        # Autograd takes composite operations such as `to` apart, and inference mode skips autograd.
        if torch.is_inference_mode_enabled() and op.has_kernel_for_dispatch_key(COMPOSITE):
            with self:
                return op._op_dk(COMPOSITE, *args, **kwargs or {})
        return dispatch(op, args, kwargs or {})


def dispatch(op, args, kwargs):
    """Run one operation, on the CPU, as if on the device that it asks for."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    from_device = any(map(_on_device, tensors))
    target = kwargs.get("device")
    to_device = from_device if target is None else torch.device(target).type == "cuda"
    if not (from_device or to_device):
        return op(*args, **kwargs)
    _check_devices(op, args, tensors, to_device)
    output = _compute(op, args, kwargs)
    if op._schema.is_mutable:  # it returns the very tensors that it was given
        given = {id(_values(tensor)): tensor for tensor in tensors}
        return tree_map_only(
            torch.Tensor, lambda host: given[id(host)] if id(host) in given else _wrap(op, host), output
        )
    if to_device:
        return tree_map_only(torch.Tensor, partial(_wrap, op), output)
    return output


def _on_device(value):
    return type(value) is DeviceTensor


def _values(value):
    return value.host if _on_device(value) else value


def _wrap(op, host):
    if host.dtype == torch.float64:
        card.doubles[str(op), _caller()] += 1
    if op.overloadpacket.__name__ in PRODUCTS:
        card.product_dtypes.add(host.dtype)
    with torch.inference_mode(host.is_inference()):  # a view of a weight is an ordinary tensor in any mode
        return DeviceTensor(host)


def _check_devices(op, args, tensors, to_device):
    name = op.overloadpacket.__name__
    on_host = [tensor for tensor in tensors if not _on_device(tensor)]
    reads_host = any(tensor.dim() for tensor in on_host)  # a scalar may stay on the host
    if name in READ_BY_THE_HOST:
        _wait(name)
    if name in COPIES:
        if on_host or not to_device:
            _wait("a copy between host and device")
    elif name in INDEXING and _on_device(args[0]):
        by_mask = any(index is not None and index.dtype == torch.bool for index in args[1])
        if reads_host or by_mask:
            _wait("indexing by a mask or a host tensor")
    elif len(on_host) < len(tensors) and not name.endswith(("_like", "copy_type")):
        writes_host = op._schema.is_mutable and not _on_device(tensors[0])
        if reads_host or writes_host:
            raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {op}")


def _wait(reason):
    card.waits[reason, _caller()] += 1
    if card.capturing:
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing: {reason} at {_caller()}")


def _caller():
    """The file and line, outside torch, that asked for the current operation."""
    frame = sys._getframe()
    while frame.f_back and (frame.f_code.co_filename == __file__ or "/torch/" in frame.f_code.co_filename):
        frame = frame.f_back
    return f"{frame.f_code.co_filename.split('site-packages/')[-1]}:{frame.f_lineno}"


def _compute(op, args, kwargs):
    args, kwargs = tree_map(_values, (args, kwargs))
    if kwargs.get("device") is not None:
        kwargs["device"] = torch.device("cpu")
    call = partial(CPU_FORMS.get(op, op), *args, **kwargs)
    if not card.capturing or op.is_view:
        return call()
    overwritten = tree_leaves(args[0]) if op._schema.is_mutable else []
    return card.capturing.record(call, overwritten)


def _softmax(op, values, dim, half_to_float):
    return op(values.float() if half_to_float else values, dim, False)


def _softmax_backward(op, gradient, output, dim, input_dtype):
    return op(gradient, output, dim, gradient.dtype).to(input_dtype)


# CUDA's softmax can read fp16 and write fp32, and the CPU's can't.
CPU_FORMS = {
    op: partial(form, op)
    for op, form in (
        (aten._softmax.default, _softmax),
        (aten._log_softmax.default, _softmax),
        (aten._softmax_backward_data.default, _softmax_backward),
        (aten._log_softmax_backward_data.default, _softmax_backward),
    )
}
