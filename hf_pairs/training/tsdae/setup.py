"""Fitting the arguments, the model and the collator to each other and to the corpus."""

from dataclasses import asdict, replace
from statistics import fmean

from transformers import PreTrainedTokenizerBase, set_seed

from hf_pairs.batching.collators import LONGEST_BY_DEFAULT, DataCollatorForDenoising
from hf_pairs.errors import InputError, setting
from hf_pairs.models.objectives import OBJECTIVES
from hf_pairs.models.tsdae import TsdaeModel
from hf_pairs.training.arguments import TsdaeArguments
from hf_pairs.training.layers import uses_cpu_bf16
from hf_pairs.training.tsdae.corpus import Corpus
from hf_pairs.training.tsdae.recipes import Focus, TsdaeRecipe, choose_recipe

_TEXTS_MEASURED = 500
_MOST_STATE_BYTES = 20e6  # of the layers' outputs: 1,100 tokens of bert-base in bf16, whose step takes about a gigabyte


def follow_recipe(
    args: TsdaeArguments, model: TsdaeModel, tokenizer: PreTrainedTokenizerBase, focus: Focus
) -> TsdaeRecipe:
    """Complete `args` for this `model`, its `tokenizer` and the run's `focus`, and return the recipe that did."""
    name = args.recipe if args.is_given("recipe") else None
    recipe = choose_recipe(name, model.config.embedder is not None, focus)
    args.fill(**asdict(recipe), focus=focus.value)
    # Frozen embeddings would leave tokens that the user added as they were first drawn.
    if recipe.frozen_share is not None and not _has_added_tokens(tokenizer):
        depth = model.encoder.config.num_hidden_layers
        args.fill(freeze_layers=int(recipe.frozen_share * depth))
    return recipe


def fit_model(model: TsdaeModel, args: TsdaeArguments) -> None:
    """Give `model` the pooling and the objectives in `args`."""
    weights = {name: getattr(args, name) for name in OBJECTIVES}
    teachers = [name for name, objective in OBJECTIVES.items() if objective.teaches]
    if not any(weights[name] for name in teachers):
        names = ", ".join(map(setting, teachers))
        raise InputError(f"{names} are all 0, which leaves nothing to learn. Give one of them a weight.")

    set_seed(args.seed)
    if model.config.embedder is not None and args.recipe == "paper":
        model.drop_embedder()
    if args.is_given("pooling") or not model.config.pooling:
        model.set_pooling(args.pooling)
    model.set_objectives(weights, tie_decoder=False if args.untie_decoder else None)


def fit_length(
    model: TsdaeModel,
    tokenizer: PreTrainedTokenizerBase,
    args: TsdaeArguments,
    collator: DataCollatorForDenoising | None,
) -> None:
    """Set the `max_seq_length` of `model`: that of `args`, or of the user's `collator`, or what `tokenizer` allows."""
    wanted = args.max_seq_length or (collator.max_length if collator else None)
    limit = model.length_limit(tokenizer, wanted)
    if not wanted and model.config.embedder is None:
        limit = min(limit, LONGEST_BY_DEFAULT)
    model.config.max_seq_length = limit


def split_batches(model: TsdaeModel, tokenizer: PreTrainedTokenizerBase, args: TsdaeArguments, corpus: Corpus) -> None:
    """On a CPU, let `args` take the default recipe's batch in parts whose activations fit a laptop's memory.

    The parts are accumulated, which gives the same gradient. How many there are follows from the size of `model`, and
    from the length of the texts of `corpus` by `tokenizer`.
    """
    is_open = not args.is_given("per_device_train_batch_size") and args.gradient_accumulation_steps == 1
    if not (is_open and args.use_cpu and args.recipe == "default"):
        return
    sample = tokenizer(corpus[:_TEXTS_MEASURED].as_list(), truncation=True, max_length=model.config.max_seq_length)
    tokens = args.train_batch_size * fmean(map(len, sample["input_ids"]))
    config = model.encoder.config
    bytes_each = 2 if args.bf16 or uses_cpu_bf16(model, args) else 4
    state_bytes = tokens * config.num_hidden_layers * config.hidden_size * bytes_each
    parts = 1
    while state_bytes / parts > _MOST_STATE_BYTES and parts < args.train_batch_size:
        parts *= 2
    args.derive(per_device_train_batch_size=args.train_batch_size // parts, gradient_accumulation_steps=parts)


def make_collator(
    model: TsdaeModel,
    tokenizer: PreTrainedTokenizerBase,
    args: TsdaeArguments,
    collator: DataCollatorForDenoising | None,
) -> DataCollatorForDenoising:
    """Return a copy of the user's `collator`, or one from `tokenizer` and `args`, with what `model` needs."""
    if collator is None:
        assert args.noise_ratio is not None
        treebank = args.word_boundaries == "treebank"
        collator = DataCollatorForDenoising(tokenizer, args.noise, args.noise_ratio, args.seed, treebank=treebank)
    return replace(collator, max_length=model.config.max_seq_length, prompt=model.config.prompt)


def _has_added_tokens(tokenizer: PreTrainedTokenizerBase) -> bool:
    added = set(tokenizer.added_tokens_decoder) - set(tokenizer.all_special_ids)
    return any(token >= tokenizer.vocab_size for token in added)
