"""Running `duplicates` on a corpus, to learn from its verdicts and to tell what kind of corpus it is."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
from accelerate.utils import broadcast_object_list
from transformers import PreTrainedTokenizerBase

from hf_pairs.data.reading import read_table
from hf_pairs.data.texts import Texts
from hf_pairs.errors import InputError, setting
from hf_pairs.inference.encoder import Encoder
from hf_pairs.matching.arrays import Ragged
from hf_pairs.matching.duplicates import Duplicates, find_duplicates
from hf_pairs.matching.pairs import IndexPairs
from hf_pairs.models.tsdae import TsdaeModel
from hf_pairs.training.arguments import TsdaeArguments
from hf_pairs.training.checkpoints import checkpoint_to_resume
from hf_pairs.training.layers import uses_cpu_bf16
from hf_pairs.training.state import RunState
from hf_pairs.training.tsdae.lessons import Lesson
from hf_pairs.training.tsdae.recipes import Focus
from hf_pairs.training.tsdae.splits import TsdaeSplits

logger = logging.getLogger(__name__)

_MOST_PARTNERS = 8
_MOST_RIVALS = 8
_RIVAL_PROBABILITY = 0.1  # between this and the cut, a pair is in doubt and teaches nothing
_CLEAR_EDGE = 0.5  # the most duplicates that a text may be expected to have outside its group
_LEAST_MATCHED_SHARE = 0.15
_LEAST_CLEAR_SHARE = 0.55
_FEWEST_LESSONS = 50
_CHARACTERS_FOR_A_TOKEN = 8  # at the most, in usual text
_DENOISING_FLAGS = ("decoder", "bag", "anchor", "neighbours", "idf", "noise_ratio")


@dataclass(frozen=True)
class Teaching:
    """The `lessons` of a corpus, and the `focus` of the run on it."""

    lessons: list[Lesson]
    focus: Focus

    @classmethod
    def for_run(
        cls, model: TsdaeModel, tokenizer: PreTrainedTokenizerBase, args: TsdaeArguments, splits: TsdaeSplits
    ) -> Self:
        """Teach with `model` on `splits`, in one process for all. A run that `args` resume has its own teaching."""
        teaching = None
        if args.process_index == 0:
            teaching = cls._stored(args, splits) or cls._new(model, tokenizer, args, splits)
        return broadcast_object_list([teaching])[0]

    @classmethod
    def _stored(cls, args: TsdaeArguments, splits: TsdaeSplits) -> Self | None:
        """`train` may yet be told to resume, which is all that it can do in a folder with checkpoints."""
        wanted = args.resume_from_checkpoint or not args.overwrite_output_dir
        with suppress(InputError):  # which `train` raises, if it is about a checkpoint that it needs
            if checkpoint := checkpoint_to_resume(str(args.output_dir), wanted):
                saved = RunState.load(checkpoint)
                if saved.identity.get("data") == splits.digest:
                    return cls(saved.lessons, Focus(args.focus or str(saved.identity.get("focus", Focus.TOPICS))))
        return None

    @classmethod
    def _new(
        cls, model: TsdaeModel, tokenizer: PreTrainedTokenizerBase, args: TsdaeArguments, splits: TsdaeSplits
    ) -> Self:
        if args.recipe == "paper" and not args.pairs:
            return cls([], Focus.TOPICS)
        keys = splits.keys_to_teach()
        logger.info("Looking for duplicates among %d texts", len(keys))
        longest = _CHARACTERS_FOR_A_TOKEN * model.length_limit(tokenizer, args.max_seq_length)
        lessons = find_lessons(_encoder(model, tokenizer, args), keys, splits, longest)
        if args.focus:
            return cls(lessons, Focus(args.focus))
        focus, reason = choose_focus(lessons, len(keys))
        if model.config.embedder is not None and _asks_for_denoising(args):
            focus, reason = Focus.TOPICS, "the settings ask for texts to be restored"
        logger.info("Focusing on %s, since %s. To choose, use %s.", focus, reason, setting("focus"))
        return cls(lessons, focus)


def find_lessons(encoder: Encoder, keys: np.ndarray, splits: TsdaeSplits, longest: int) -> list[Lesson]:
    """Return what `duplicates` finds with `encoder` among the texts of `splits` that have these `keys`.

    It reads the first `longest` characters of each, since the model can't learn from what it doesn't read.
    """
    texts = [text[:longest] for text in splits.texts_of(keys).as_list()]
    source = Texts(texts, list(map(str, keys)), {"text": texts}, read_table(texts))
    answers = [{"id1": str(one), "id2": str(other), "label": label} for one, other, label in splits.answers]
    with _quiet_matching():
        return _lessons(find_duplicates(encoder, source, labels=answers or None), keys)


def choose_focus(lessons: Sequence[Lesson], texts: int) -> tuple[Focus, str]:
    """Return the focus that suits the `lessons` from this many `texts`, and the reason.

    Pushing rivals apart undoes a topic, in which duplicates shade into texts that are merely alike.
    """
    if len(lessons) < max(_FEWEST_LESSONS, _LEAST_MATCHED_SHARE * texts):
        return Focus.TOPICS, f"only {len(lessons)} of {texts} texts have a duplicate"
    matched = f"{len(lessons) / texts:.0%} of the texts have a duplicate"
    clear = np.mean([lesson.is_clear for lesson in lessons])
    if clear < _LEAST_CLEAR_SHARE:
        return Focus.TOPICS, f"{matched}, but {1 - clear:.0%} of those shade into other texts"
    return Focus.DUPLICATES, f"{matched}, and {clear:.0%} of those stand apart from other texts"


def _asks_for_denoising(args: TsdaeArguments) -> bool:
    """Whether the settings make sense only if texts are restored, as they aren't in a tuned embedder's duplicates."""
    names_a_decoder = args.is_given("recipe") and args.recipe != "fast"
    refuses_pairs = args.is_given("pairs") and not args.pairs
    sets_a_flag = any(map(args.is_given, _DENOISING_FLAGS)) or args.noise != "delete" or args.streaming
    return names_a_decoder or refuses_pairs or sets_a_flag


@contextmanager
def _quiet_matching() -> Iterator[None]:
    """Its advice names flags that training doesn't have."""
    matching = logging.getLogger("hf_pairs.matching")
    level = matching.level
    matching.setLevel(logging.ERROR)
    try:
        yield
    finally:
        matching.setLevel(level)


def _encoder(model: TsdaeModel, tokenizer: PreTrainedTokenizerBase, args: TsdaeArguments) -> Encoder:
    """A plain encoder's token embeddings say more than its untrained sentence vectors, and cost nothing."""
    is_plain = model.config.embedder is None
    precision = "bf16" if args.bf16 or uses_cpu_bf16(model, args) else "fp32"
    encoder = Encoder(model, tokenizer, precision, not args.disable_tqdm, str(args.device), fast=is_plain)
    encoder.uses_cache = False
    return encoder


def _lessons(found: Duplicates, keys: np.ndarray) -> list[Lesson]:
    groups = found.item_groups
    accepted = found.verdicts.accepted()
    scored = found.verdicts.book.scored
    outside = scored[~found.are_found(scored)]
    partners = _nearest_first(found, accepted[found.are_found(accepted)])
    rivals = _nearest_first(found, outside[outside.scores < _RIVAL_PROBABILITY])
    missed = sum(np.bincount(side, outside.scores, len(groups)) for side in (outside.left, outside.right))
    is_clear = np.less(missed, _CLEAR_EDGE)

    item_keys = keys[found.matcher.items.first_rows]
    return [
        Lesson(
            key=int(item_keys[item]),
            group=int(groups[item]),
            partners=item_keys[_spread(partners[item], _MOST_PARTNERS)].tolist(),
            rivals=item_keys[rivals[item][:_MOST_RIVALS]].tolist(),
            is_clear=bool(is_clear[item]),
        )
        for item in np.flatnonzero(partners.lengths * rivals.lengths).tolist()
    ]


def _nearest_first(found: Duplicates, pairs: IndexPairs) -> Ragged:
    """For each item, those that it is paired with."""
    order = np.argsort(-np.tile(found.matcher.comparison.cosines(pairs), 2), kind="stable")
    owners = np.concatenate([pairs.left, pairs.right])[order]
    others = np.concatenate([pairs.right, pairs.left])[order]
    places = Ragged.from_labels(owners, len(found.item_groups))
    return Ragged(others[places.values], places.bounds)


def _spread(items: np.ndarray, most: int) -> np.ndarray:
    """Near ones and far ones alike."""
    return np.array([part[len(part) // 2] for part in np.array_split(items, min(most, len(items)))])
