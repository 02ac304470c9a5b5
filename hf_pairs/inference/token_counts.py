"""How often each token occurs in each text."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice

import numpy as np
from scipy import sparse
from tokenizers import Tokenizer, normalizers, pre_tokenizers

# These drop the spaces between words, and these change nothing across a space.
_SPLIT_AT_SPACES = (pre_tokenizers.BertPreTokenizer, pre_tokenizers.Whitespace, pre_tokenizers.WhitespaceSplit)
_WITHIN_WORDS = (
    normalizers.BertNormalizer,
    normalizers.Lowercase,
    normalizers.NFC,
    normalizers.NFD,
    normalizers.NFKC,
    normalizers.NFKD,
    normalizers.Precompiled,
    normalizers.StripAccents,
)


class TokenCounter:
    """Counts tokens, other than the special ones that frame a text.

    Args:
        tokenizer: A tokenizer that neither cuts nor pads.
        size: How many tokens have a vector. Any that were added to the tokenizer after them are left out.
    """

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self.tokenizer = tokenizer
        self.size = size
        self.by_word = _reads_words_alone(tokenizer)

    def __call__(self, parts: Iterable[Sequence[str]]) -> Iterator[sparse.csr_array]:
        """[texts, tokens] for each part of one or more texts. Each text's tokens are in the order of their ids."""
        for counts in self._through_words(parts) if self.by_word else map(self._directly, parts):
            counts.sum_duplicates()
            yield counts

    def _directly(self, texts: Sequence[str]) -> sparse.csr_array:
        encodings = self.tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        width = max(self.size, ids.max(initial=0) + 1)
        return _occurrences(ids, list(map(len, encodings)), width)[:, : self.size]

    def _through_words(self, parts: Iterable[Sequence[str]]) -> Iterator[sparse.csr_array]:
        """Each distinct word is tokenised once, which is several times faster."""
        numbers: dict[str, int] = defaultdict(count().__next__)
        tokens_of_words = sparse.csr_array((0, self.size), dtype=np.float32)
        for texts in parts:
            words = " ".join(texts).split(" ")
            ids = np.fromiter(map(numbers.__getitem__, words), np.int32, len(words))
            if new_words := list(islice(numbers, tokens_of_words.shape[0], None)):
                tokens_of_words = sparse.vstack([tokens_of_words, self._directly(new_words)], "csr")
            lengths = [text.count(" ") + 1 for text in texts]
            yield _occurrences(ids, lengths, len(numbers)) @ tokens_of_words


def _occurrences(ids: np.ndarray, lengths: list[int], width: int) -> sparse.csr_array:
    starts = np.cumsum([0, *lengths], dtype=np.int32)
    return sparse.csr_array((np.ones(len(ids), np.float32), ids, starts), shape=(len(lengths), width))


def _reads_words_alone(tokenizer: Tokenizer) -> bool:
    """Whether a word's tokens are sure to be the same whatever lies beyond the spaces around it."""
    splitters = _steps(tokenizer.pre_tokenizer)
    if not splitters or not isinstance(splitters[0], _SPLIT_AT_SPACES):
        return False
    marks_first_word = any(getattr(step, "prepend_scheme", None) == "first" for step in splitters)
    has_phrases = any(" " in token.content for token in tokenizer.get_added_tokens_decoder().values())
    stays_in_words = all(isinstance(step, _WITHIN_WORDS) for step in _steps(tokenizer.normalizer))
    return stays_in_words and not marks_first_word and not has_phrases


def _steps(stage: object) -> list[object]:
    if isinstance(stage, normalizers.Sequence | pre_tokenizers.Sequence):
        return [step for part in stage for step in _steps(part)]  # type: ignore[union-attr]
    return [] if stage is None else [stage]
