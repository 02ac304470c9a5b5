"""Which files make up a model: those to upload, and those of an earlier model to remove."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from transformers.dynamic_module_utils import get_relative_import_files

from hf_pairs.errors import InputError
from hf_pairs.formats.modules import MODULE_LIST, OLD_TRANSFORMER_CONFIGS
from hf_pairs.formats.saved import Layout, SavedModel
from hf_pairs.publishing.staging import CARD, MODEL_FILES, our_files, read_manifest

_VOCABULARIES = ("vocab.txt", "vocab.json", "merges.txt")
_SENTENCEPIECE = ("spiece.model", "spm.model", "sentencepiece.bpe.model", "tokenizer.model")
ROOT_FILES = (*MODEL_FILES, *OLD_TRANSFORMER_CONFIGS, *_VOCABULARIES, *_SENTENCEPIECE)

_MODULE_FOLDER = re.compile(r"\d+_(Pooling|Dense|Normalize|LayerNorm|WeightedLayerPooling|Dropout|LogitScore)")
_MODULE_FILES = ("config.json", "model.safetensors", "pytorch_model.bin")
_OTHER_WEIGHTS = re.compile(
    r"""
    (onnx|openvino|coreml|\d+_[A-Z]\w*|(query|document)_\d+_[A-Z]\w*)/.*
    | (.*/)?((adapter|pytorch|tf|flax|rust|openvino)_)?model([-_.][\w.-]*)?\.(safetensors|bin|h5|msgpack|ot|xml|pt)
      (\.index(\.\w+)?\.json)?
    | .*\.(onnx|onnx_data|gguf|tflite)
    """,
    re.VERBOSE,
)


def model_files(folder: Path) -> list[str]:
    """The files that make up the model in `folder`, and none of whatever else is there."""
    if not all((folder / name).is_file() for name in ("config.json", "model.safetensors")):
        raise InputError(f"{folder} is not a finished model: it needs config.json and model.safetensors.")
    saved = SavedModel.read(folder)
    if saved.layout is Layout.CHECKPOINT:
        raise InputError(f"{folder} is a checkpoint. Push the finished model, which is in the run's output folder.")
    names = dict.fromkeys([*_root_files(saved), *_module_files(saved), *_own_code(saved)])
    return [name for name in names if (folder / name).is_file()]


def stale_files(there: Iterable[str], new: Iterable[str]) -> list[str]:
    """Of the files `there` in a repository, those that a loader could take for a part of the model in `new`."""
    earlier = {name for name in there if name in ROOT_FILES or _OTHER_WEIGHTS.fullmatch(name)}
    return sorted(earlier - {*new, CARD})


def _root_files(saved: SavedModel) -> list[str]:
    if saved.layout is Layout.STOCK:
        # The cards that sentence-transformers writes quote training sentences.
        return [name for name in ROOT_FILES if name != CARD]
    folder = Path(saved.name)
    written = read_manifest(folder) or our_files(folder)
    # Our models load without these, so one that we didn't write is the user's own file.
    optional = {CARD, *_VOCABULARIES, *_SENTENCEPIECE}
    return [name for name in ROOT_FILES if name in written or name not in optional]


def _module_files(saved: SavedModel) -> Iterator[str]:
    for module in saved.stack.modules if saved.stack else ():
        if not module.path:
            continue
        if not _MODULE_FOLDER.fullmatch(module.path):
            raise InputError(
                f"{saved.name} has a module {module.path} that `push` can't send. Use `hf upload` for this model."
            )
        yield from (f"{module.path}/{name}" for name in _MODULE_FILES)


def _own_code(saved: SavedModel) -> Iterator[str]:
    """The Python files in the folder that the model's settings name, and those that they import."""
    tokenizer = saved.files.read_json("tokenizer_config.json") or {}
    modules = saved.files.read_json(MODULE_LIST) or []
    classes = [saved.config.get("auto_map"), tokenizer.get("auto_map"), [module["type"] for module in modules]]
    for name in re.findall(r'"(\w+)\.\w+"', json.dumps(classes)):
        if path := saved.files.find(f"{name}.py"):
            yield path.name
            yield from (Path(file).name for file in get_relative_import_files(path))
