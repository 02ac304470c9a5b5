"""The pipeline that `duplicates` and `link` share: items, then candidates, then a score for each pair."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from hf_pairs.data.reading import Source
from hf_pairs.data.texts import Texts
from hf_pairs.errors import InputError, setting
from hf_pairs.inference.classifier import Classifier
from hf_pairs.inference.encoder import Encoder
from hf_pairs.matching.answers import Answer, Answers, read_answers
from hf_pairs.matching.arrays import Ragged
from hf_pairs.matching.candidates import Candidates
from hf_pairs.matching.comparison import Comparison
from hf_pairs.matching.contrasts import Contrasts
from hf_pairs.matching.edits import Contrast
from hf_pairs.matching.evidence import Evidence
from hf_pairs.matching.grouping import Verdicts, one_to_one
from hf_pairs.matching.head import shipped_head
from hf_pairs.matching.items import Items
from hf_pairs.matching.learning import LearnedScorer, best_cut
from hf_pairs.matching.neighbourhoods import NEIGHBOURS, Neighbourhoods
from hf_pairs.matching.pairs import IndexPairs, ScoreBook, ScoredPairs
from hf_pairs.matching.scoring import MIN_PROBABILITY, ClassifierScorer, CosineScorer, HeadScorer, PairScorer
from hf_pairs.matching.settings import Settings
from hf_pairs.matching.slips import find_slips

Record = dict[str, object]

_PLAIN_NEIGHBOURS = 5  # for a cosine or a classifier, which have no use for a neighbourhood
_LOWEST_ONE_TO_ONE_CUT = 0.04
_IMAGINED_LONE_ROWS = 20  # so that a few matches in two small tables prove little
_SLIP_PROBABILITY = 0.9
_LEAD_TO_LIFT = 2  # how many more answers must say yes than no before a kind of contrast stops counting


class Matcher:
    """Scores the pairs of one table's items, or those between two tables'.

    Args:
        encoder: Gives the texts' meaning.
        tables: One table, or the left and the right one.
        settings: How pairs are found and decided.
        labels: The user's answers, as `read_answers` takes them.

    Attributes:
        items: The distinct records.
        answers: The user's answers about them.
        scorer: What gives a pair its score, unless the pair is answered or its texts are the same.
        book: The scores so far: those of the candidates, and of any other pair that has been asked for.
    """

    def __init__(
        self,
        encoder: Encoder,
        tables: Sequence[Texts],
        settings: Settings,
        labels: Source | Sequence[Source] | None = None,
    ) -> None:
        self.tables = tables
        self.settings = settings
        self.is_plain = settings.threshold is not None
        row_answers = read_answers(labels, tables)
        self.items = self._gather_items(row_answers)
        self.answers = row_answers.about_items(self.items.item_of_row)
        self._is_learning = not self.is_plain and bool(np.any(self.answers.values != Answer.UNSURE))
        if settings.classifier and not self._is_learning:
            _check_beats_chance(settings.classifier)
        self.comparison = Comparison(self.items, encoder)
        self.contrasts = Contrasts(self.comparison)

        self.uses_head = self._is_learning or not (self.is_plain or settings.classifier)
        self.top_k = settings.top_k or (NEIGHBOURS if self.uses_head else _PLAIN_NEIGHBOURS)
        self._candidates = self._find_candidates()
        self.scorer = self._choose_scorer()
        self._slips = find_slips(self.comparison) if self.uses_head else self.answers[:0]
        self.book = ScoreBook(self._scores)
        self.book.scores(self._candidates.pairs(self.top_k))
        self.book.scores(self._slips)
        self.book.scores(self.answers)

    @cached_property
    def evidence(self) -> Evidence:
        """What the head reads."""
        return Evidence(self.comparison, Neighbourhoods(self.comparison, self._candidates))

    @cached_property
    def threshold(self) -> float:
        """The least score of a match: the user's, or the scorer's own, or the best for what the answers taught."""
        for given in (self.settings.threshold, self.settings.min_probability):
            if given is not None:
                return given
        scored, usual = self.book.scored, self.scorer.default_threshold
        if self.settings.one_to_one and self.uses_head:
            return self._one_to_one_cut(scored)
        return best_cut(scored.scores) if usual is None else usual

    @cached_property
    def top_score(self) -> float:
        """The score of a pair that is certain."""
        highest = self.scorer.score_range[1]
        return highest if np.isfinite(highest) else max(1.0, self.settings.threshold or 0)

    def verdicts(self, threshold: float) -> Verdicts:
        """Which pairs match at this threshold. Each call has a book of its own, which starts as the candidates'."""
        return Verdicts(self.book.copy(), threshold, self.are_apart, self.answers.saying(Answer.NO))

    def are_apart(self, pairs: IndexPairs) -> np.ndarray:
        """Which pairs must not be merged: those that are answered no, and unanswered ones with a contrast."""
        return self.are_answered(pairs, Answer.NO) | (self.contrasts_of(pairs) != Contrast.NONE)

    def contrasts_of(self, pairs: IndexPairs) -> np.ndarray:
        """Each pair's contrast, if it has one that counts."""
        if self.is_plain:
            return np.full(len(pairs), Contrast.NONE)
        contrasts = self.contrasts.of(pairs)
        is_overruled = np.isin(contrasts, self._lifted_contrasts) | self.are_answered(pairs, Answer.YES)
        return np.where(is_overruled, Contrast.NONE, contrasts)

    def as_rows(self, pairs: ScoredPairs) -> ScoredPairs:
        """Pairs of items as the pairs of their first rows."""
        first_rows = self.items.first_rows
        rows = IndexPairs.between(first_rows[pairs.left], first_rows[pairs.right])
        return ScoredPairs(rows.left, rows.right, pairs.scores)

    def records(self, rows: ScoredPairs, score_name: str = "score") -> Iterator[Record]:
        """Pairs of rows with their ids and texts."""
        left, right = self.tables[0], self.tables[-1]
        offset = len(left.ids) if len(self.tables) == 2 else 0
        places = zip(rows.left.tolist(), (rows.right - offset).tolist(), rows.scores.tolist(), strict=True)
        for first, second, score in places:
            yield {
                "id1": left.ids[first],
                "id2": right.ids[second],
                "sentence1": left.texts[first],
                "sentence2": right.texts[second],
                score_name: score,
            }

    @cached_property
    def _lifted_contrasts(self) -> np.ndarray:
        """The kinds of contrast that, by this user's answers, don't make two texts different."""
        yes, no = (
            np.bincount(self.contrasts.of(self.answers.saying(answer)), minlength=len(Contrast))
            for answer in (Answer.YES, Answer.NO)
        )
        return np.flatnonzero(yes >= no + _LEAD_TO_LIFT)

    def are_answered(self, pairs: IndexPairs, answer: Answer) -> np.ndarray:
        """Which pairs have this answer."""
        return pairs.are_in(self.answers.saying(answer))

    def _one_to_one_cut(self, scored: ScoredPairs) -> float:
        """The more rows have a sure partner, the likelier it is that one with none so far belongs with its best."""
        left_count = self.items.left_count or 0
        possible = min(left_count, len(self.items) - left_count) + _IMAGINED_LONE_ROWS
        overlap = len(one_to_one(scored.at_least(MIN_PROBABILITY))) / possible
        return round(max(_LOWEST_ONE_TO_ONE_CUT, MIN_PROBABILITY * (1 - overlap)), 3)

    def _gather_items(self, row_answers: Answers) -> Items:
        """Equal rows are one item, unless an answer says that they differ."""
        settings = self.settings
        find_quantities = not (self.is_plain or settings.classifier)
        items = Items.of(self.tables, settings.same, find_quantities)
        different = row_answers.saying(Answer.NO)
        denied = different[items.item_of_row[different.left] == items.item_of_row[different.right]]
        return Items.of(self.tables, settings.same, find_quantities, denied.right.tolist()) if len(denied) else items

    def _find_candidates(self) -> Candidates:
        if self.uses_head:
            return Candidates.find(self.comparison, max(self.top_k, NEIGHBOURS))
        return Candidates.find(self.comparison, self.top_k, by_spelling=not self.comparison.is_readable)

    def _choose_scorer(self) -> PairScorer:
        settings = self.settings
        classifier = None
        if settings.classifier:
            classifier = ClassifierScorer(self.comparison, settings.classifier, settings.min_cosine)
        if self._is_learning:
            return LearnedScorer(self.evidence, shipped_head(), self.answers, classifier)
        if self.uses_head:
            return HeadScorer(self.evidence, shipped_head())
        return classifier or CosineScorer(self.comparison)

    def _scores(self, pairs: IndexPairs) -> np.ndarray:
        scores = self.scorer.scores(pairs).astype(np.float64)
        is_slip = pairs.are_in(self._slips)
        scores[is_slip] = np.maximum(scores[is_slip], _SLIP_PROBABILITY)
        is_certain = self._wording[pairs.left] == self._wording[pairs.right]
        is_certain |= self.are_answered(pairs, Answer.YES)
        scores[is_certain] = np.maximum(scores[is_certain], self.top_score)
        scores[self.are_answered(pairs, Answer.NO)] = self.scorer.score_range[0]
        return scores

    @cached_property
    def _wording(self) -> np.ndarray:
        """A number that is equal for items whose texts are. To the head, case and punctuation make no difference."""
        texts = self.items.texts
        if not self.uses_head:
            return Ragged.numbered([list(texts)])[0].values
        sequences = self.comparison.words.sequences
        wording = sequences.hashes()
        wordless = np.flatnonzero(sequences.lengths == 0)
        wording[wordless] = Ragged.numbered([[texts[item] for item in wordless.tolist()]])[0].values
        return wording


def _check_beats_chance(classifier: Classifier) -> None:
    if classifier.is_no_better_than_chance:
        raise InputError(
            "The classifier was no better than chance on its validation pairs, so it can't decide which rows match. "
            f"Leave out {setting('classifier')}, and pass your labels as {setting('labels')}, which needs far fewer."
        )
