"""Loading the model that a run starts from."""

from typing import TypeVar

from transformers import PreTrainedTokenizerBase, set_seed

from hf_pairs.models.base import PackedModel, load_tokenizer
from hf_pairs.training.arguments import Arguments
from hf_pairs.training.checkpoints import checkpoint_to_resume

Model = TypeVar("Model", bound=PackedModel)


def load_start(
    model_class: type[Model], args: Arguments, default: str, **settings: object
) -> tuple[Model, PreTrainedTokenizerBase]:
    """Load the model and its tokenizer: from the checkpoint when resuming, so that the base model needn't be there.

    Args:
        model_class: The kind of model.
        args: Names the starting model, or the checkpoint.
        default: The starting model if `args` name none.
        **settings: For `from_encoder`.
    """
    set_seed(args.seed)
    checkpoint = checkpoint_to_resume(str(args.output_dir), args.resume_from_checkpoint)
    if checkpoint:
        args.resume_from_checkpoint = str(checkpoint)
    if checkpoint and not args.trust_remote_code:  # a model's own code is only in the base model
        return model_class.from_pretrained(checkpoint), load_tokenizer(checkpoint)
    name = args.model_name_or_path or default
    model = model_class.from_encoder(name, **settings, trust_remote_code=args.trust_remote_code)
    return model, load_tokenizer(name, trust_remote_code=args.trust_remote_code)
