"""The trainers' own flags. Nothing heavy is imported here, so that `--help` answers at once.

A default of None is filled in by the recipe.
"""

from dataclasses import dataclass, field
from typing import Any


def option(help: str, default: object = None, **argparse: object) -> Any:
    """Declare a flag with its `help` and `default`. `argparse` keywords go to `add_argument`."""
    return field(default=default, metadata={"help": help, **argparse})


@dataclass
class Options:
    """The flags of both trainers."""

    model_name_or_path: str | None = option("the model to start from: a folder or a Hub id")
    train_file: list[str] | None = option("files, globs or a `datasets` folder (default: a small built-in sample)")
    validation_file: list[str] | None = option("data to validate on (default: a part of the training data)")
    test_file: list[str] | None = option("data to score once, at the end")
    dataset_name: str | None = option("a Hub data set or a `datasets` folder, in place of the files")
    dataset_config_name: str | None = option("that data set's configuration")
    text_columns: list[str] | None = option("the columns of text (default: found by their usual names)")
    label_column: str | None = option("the column of labels or scores (default: found by its usual name)")
    encoding: str | None = option("of the training, validation and test files, such as cp1250 (default: detected)")
    sheet: str | None = option("the sheet to read, where those files are workbooks")
    no_header: bool = option("their first row is data; columns are named 1, 2, 3", False)
    max_seq_length: int | None = option("the most tokens kept of a text or pair")
    max_train_samples: int | None = option("train on a fair sample of this many")
    output_dir: str | None = option("where the model goes (default: a new folder under runs/)")
    overwrite_output_dir: bool = option("replace an earlier run's model and checkpoints", False)
    resume_from_checkpoint: str | None = option("`last`, or a checkpoint's folder")
    checkpoint_minutes: float = option(
        "time between checkpoints, unless --save_strategy or --save_steps is given", 10.0
    )
    early_stopping_patience: int | None = option("stop after this many evaluations without a better model")
    freeze_layers: int | None = option("freeze the embeddings and this many of the lowest layers")
    dropout: float | None = option("every dropout rate, for this run (default: the recipe's, or the model's own)")
    trust_remote_code: bool = option("let the model's own code run", False)
    fast_gpu: bool = option("replay steps as CUDA graphs (not yet run on a real GPU)", False)

    # Trainer's own flags, with None for "not given".
    learning_rate: float | None = option("the peak learning rate")
    per_device_train_batch_size: int | None = option("examples in each process's batch")
    num_train_epochs: float | None = option("passes over the data")
    lr_scheduler_type: str | None = option("linear, constant, cosine, ...")
    warmup_steps: float | None = option("steps of warm-up, or below 1, their share of the run")
    weight_decay: float | None = option("AdamW's weight decay")
    eval_strategy: str | None = option("no, steps or epoch")
    save_strategy: str | None = option("no, steps, epoch or best (default: by the clock)")
    save_steps: float | None = option("steps between checkpoints")
    save_total_limit: int | None = option("checkpoints to keep", 2)
    logging_steps: float = option("steps between logged losses, or below 1, their share of the run", 0.005)
    per_device_eval_batch_size: int = option("examples in each process's evaluation batch", 64)
    bf16: bool | None = option("bf16 mixed precision (default: on a GPU or CPU that has it)", nargs="?", const=True)
    fp16: bool | None = option("fp16 mixed precision (default: on a GPU without bf16)", nargs="?", const=True)
    push_to_hub: bool = option("upload the finished model, to a private repository if it is new", False)


@dataclass
class TsdaeOptions(Options):
    """The flags of `tsdae`. Each objective has a flag of its own name, for its weight."""

    recipe: str | None = option("default, fast (no decoder; the default for a tuned embedder) or paper")
    focus: str | None = option("duplicates or topics: what the encoder is for (default: chosen from the corpus)")
    labels: list[str] | None = option("answers about rows of the training file, as `duplicates` takes them")
    id_column: str | None = option("the column of the ids in those answers (default: `id`, or else row numbers)")
    pooling: str | None = option("cls, mean, max or pooler")
    noise: str = option("delete, swap, mask, replace or add", "delete")
    noise_ratio: float | None = option("the share of words that the noise touches")
    word_boundaries: str | None = option("plain, or the paper's treebank")
    decoder: float | None = option("the weight of the decoder's loss")
    bag: float | None = option("the weight of the bag-of-words loss")
    neighbours: float | None = option("the share of the bag of words that comes from a sentence's neighbours")
    idf: bool | None = option("weigh rare words more in the bag of words", nargs="?", const=True)
    anchor: float | None = option("the weight that holds vectors near the starting model's")
    pairs: float | None = option("the weight that pulls duplicates together, and pushes their rivals away")
    blend: float | None = option("the share of training's change to keep (default: the recipe's, or less if it harms)")
    head_lr_scale: float | None = option("the learning rate of the heads, as a multiple of the encoder's")
    untie_decoder: bool = option("give the decoder its own copy of the encoder's weights", False)
    join_columns: bool = option("a row's text columns are one text, as in `duplicates`", False)
    split_sentences: bool = option("split each text into sentences", False)
    streaming: bool = option("read the corpus as training goes; needs --max_steps", False)
    similarity_file: str | None = option("labelled data that scores the model and picks its best weights")
    similarity_columns: list[str] | None = option("that file's text columns and then its label column")


@dataclass
class PairOptions(Options):
    """The flags of `pair-cls`."""

    architecture: str | None = option("cross, or siamese: a tuned sentence encoder (default: siamese with few labels)")
    pooling: str | None = option("cross: native (its own head), cls, mean or layers; siamese: cls, mean, max or pooler")
    left: list[str] | None = option("for pairs of ids: the table that they refer to")
    right: list[str] | None = option("the table of the second ids, if it is another")
    right_columns: list[str] | None = option("the columns of text in --right, if they differ")
    id_column: str | None = option("the column of ids in those tables (default: `id`, or else row numbers)")
    folds: int | None = option("cross-validate in this many folds, or with 0 hold out a tenth (default: by the labels)")
    task: str | None = option("classification or regression (default: found from the labels)")
    positive_label: str | None = option("which of two labels means yes")
    threshold: str | None = option("a number (default: 0.5), f1, accuracy, precision:0.95 or recall:0.95")
    symmetric: bool = option("the order of the two texts doesn't matter", False)
    class_weights: str | None = option("`balanced` weighs each class by the inverse of its frequency")
    freeze_encoder: bool = option("train the head alone", False)
    average_decay: float | None = option("the decay of the moving average of weights that is kept; 0 for none")
