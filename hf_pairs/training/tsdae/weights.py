"""An encoder's weights: keeping other versions of them, and the rates at which they learn."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn
from torch.optim import Optimizer

from hf_pairs.models.tsdae import TsdaeModel
from hf_pairs.training.state import Weights


def snapshot(model: nn.Module) -> Weights:
    """Return a copy of the weights of `model`, on the CPU."""
    return {name: weight.to("cpu", copy=True) for name, weight in model.state_dict().items()}


def blended(start: Weights, end: Weights, share: float) -> Weights:
    """Return the weights that lie this `share` of the way from `start` to `end`."""
    return {
        name: start[name].lerp(weight, share) if weight.is_floating_point() else weight for name, weight in end.items()
    }


@contextmanager
def using_weights(model: nn.Module, weights: Weights | None) -> Iterator[None]:
    """While open, `model` has `weights` in place of its own, unless they are None."""
    if weights is None:
        yield
        return
    own = snapshot(model)
    try:
        model.load_state_dict(weights)
        yield
    finally:
        model.load_state_dict(own)


def scale_head_rates(optimizer: Optimizer, model: TsdaeModel, scale: float) -> None:
    """Move the heads of `model` into groups of `optimizer` whose learning rate is `scale` times the encoder's."""
    heads = {weight for name, weight in model.objectives.named_parameters() if ".untied." not in name}
    for group in list(optimizer.param_groups):
        own_heads = [weight for weight in group["params"] if weight in heads]
        group["params"] = [weight for weight in group["params"] if weight not in heads]
        optimizer.add_param_group(group | {"params": own_heads, "lr": group["lr"] * scale})
