"""The libraries' private names that we rely on, and the `Trainer` methods that we override.

When one goes, an override is silently never called, or a flag is silently never read. These tests fail instead.
"""

import ast
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest
import torch
from transformers import Trainer

import hf_pairs

# Each module, and the names that its code must still mention.
PRIVATE_NAMES = {
    "accelerate.accelerator": ["_is_accelerate_prepared"],
    "argparse": ["_actions", "_option_string_actions"],
    "datasets.arrow_dataset": ["_fingerprint"],
    "evaluate.module": ["_compute", "_info"],
    "openpyxl.reader.excel": ["_read_only"],
    "torch.nn.modules.module": ["_is_replica"],
    "torch.utils.checkpoint": ["_pytree"],
    "transformers.modeling_utils": ["_attn_implementation", "_is_hf_initialized", "_supports_sdpa"],
    "transformers.models.auto.auto_factory": ["_model_mapping"],
    "transformers.trainer": ["_prepare_inputs", "_train_batch_size"],
    "transformers.training_args": ["_n_gpu"],
}
TORCH_FUNCTIONS = ["_foreach_copy_", "_foreach_lerp_", "_foreach_zero_"]
TRAINER_HOOKS = [
    "_get_dataloader",
    "_load_scaler",
    "_push_from_checkpoint",
    "_save_checkpoint",
    "_save_rng_state",
    "autocast_smart_context_manager",
    "create_optimizer",
    "evaluation_loop",
    "floating_point_ops",
    "get_batch_samples",
    "get_eval_dataloader",
    "get_test_dataloader",
    "get_train_dataloader",
    "init_hf_repo",
    "prediction_step",
    "push_to_hub",
    "save_model",
    "training_step",
]
PUBLIC_DESPITE_THE_UNDERSCORE = {"_asdict", "_csv", "_exit", "_fields", "_replace"}


@pytest.mark.parametrize(("module", "name"), [(key, name) for key, names in PRIVATE_NAMES.items() for name in names])
def test_the_library_still_uses_the_name(module, name):
    assert re.search(rf"\b{name}\b", inspect.getsource(import_module(module)))


@pytest.mark.parametrize("name", TORCH_FUNCTIONS)
def test_torch_still_has_the_function(name):
    assert callable(getattr(torch, name))


@pytest.mark.parametrize("name", TRAINER_HOOKS)
def test_trainer_still_calls_the_hook(name):
    assert callable(getattr(Trainer, name))
    assert re.search(rf"self\.{name}\b", inspect.getsource(Trainer))


def test_every_override_is_listed():
    classes = {*hf_pairs.TsdaeTrainer.mro(), *hf_pairs.PairTrainer.mro()} - set(Trainer.mro())
    overrides = {name for each in classes for name in vars(each) if inspect.isfunction(getattr(Trainer, name, None))}
    unlisted = overrides - {"__init__", "train", "evaluate", "predict", *TRAINER_HOOKS}
    assert not unlisted, "add these to TRAINER_HOOKS"


def names_defined(node):
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
            return [name]
        case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
            return [name]
    return []


def names_used(node):
    match node:
        case ast.Attribute(attr=name):
            return [name]
        case ast.Call(func=ast.Name(id="getattr" | "hasattr" | "setattr"), args=[_, ast.Constant(value=name), *_]):
            return [name]
        case ast.ImportFrom(module=str(module), names=aliases):
            return [*module.split("."), *(alias.name for alias in aliases)]
    return []


def test_every_private_name_in_the_source_is_listed():
    paths = Path(hf_pairs.__file__).parent.rglob("*.py")
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]
    used = {name for node in nodes for name in names_used(node) if re.match(r"_[^_]", name)}
    ours = {name for node in nodes for name in names_defined(node)}
    listed = {name for names in [*PRIVATE_NAMES.values(), TORCH_FUNCTIONS, TRAINER_HOOKS] for name in names}
    unlisted = used - ours - listed - PUBLIC_DESPITE_THE_UNDERSCORE
    assert not unlisted, "add these to PRIVATE_NAMES"
