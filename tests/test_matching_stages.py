"""Each stage by itself, on arrays and small hand-made graphs."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from tiny import TEXTS, assert_same

from hf_pairs.matching import index, learning
from hf_pairs.matching.boilerplate import remove_boilerplate
from hf_pairs.matching.candidates import nearest
from hf_pairs.matching.edits import Contrast, find_contrast
from hf_pairs.matching.grouping import KEPT, Verdicts, answered_groups, average_linkage, choose_survivors, one_to_one
from hf_pairs.matching.pairs import IndexPairs, ScoreBook, ScoredPairs
from hf_pairs.matching.spelling import ngram_vectors, sketch
from hf_pairs.matching.words import Words


def unit_vectors(count, seed=0, dim=24):
    return normalize(np.random.default_rng(seed).normal(size=(count, dim))).astype(np.float32)


def pairs_of(*pairs):
    return IndexPairs.between(*np.array(pairs, np.int64).reshape(-1, 2).T)


def verdicts_of(scores, apart=()):
    """A graph whose edges are the candidates. Any other pair scores 0."""

    def edges(pairs):
        return zip(pairs.left.tolist(), pairs.right.tolist(), strict=True)

    book = ScoreBook(lambda pairs: np.array([scores.get(edge, 0) for edge in edges(pairs)]))
    book.scores(pairs_of(*scores))
    return Verdicts(book, 0.5, lambda pairs: np.array([edge in apart for edge in edges(pairs)], bool))


@given(st.integers(1, 40), st.integers(1, 70), st.integers(1, 80), st.sampled_from(["numpy", "torch"]))
def test_exact_search_in_tiles_equals_the_whole_matrix(tile, size, k, library):
    corpus, queries = unit_vectors(size, 1), unit_vectors(20)
    built = index.ExactIndex(corpus) if library == "numpy" else index.AcceleratorIndex(corpus, "cpu")
    among_own = corpus @ corpus.T - 9 * np.eye(size, dtype=np.float32)
    with patch.multiple(index, _TILE=tile, _ACCELERATOR_TILE=2 * tile):
        searches = [(built.search(queries, k), queries @ corpus.T, size), (built.search_self(k), among_own, size - 1)]
    for found, cosines, others in searches:
        assert_same(found.cosines, -np.sort(-cosines)[:, : min(k, others)])
        assert_same(np.take_along_axis(cosines, found.indices, 1), found.cosines)


@pytest.mark.parametrize(("dim", "common"), [(24, 0), (24, 3), (27, 0)])
def test_the_approximate_index_finds_planted_near_duplicates(dim, common):
    """With a large `common` part, all of the vectors point much the same way."""
    vectors = unit_vectors(10_000, dim=dim)
    vectors[200:400] = (vectors[:200] + 0.3 * unit_vectors(200, 1, dim)) / 1.09**0.5
    vectors = normalize(vectors + common * unit_vectors(1, 2, dim))
    found = index.ApproximateIndex(vectors).search_self(3)
    assert np.sum(found.indices[:200] == np.arange(200, 400)[:, None]) >= 190
    assert_same(found.cosines, np.einsum("id,ikd->ik", vectors, vectors[found.indices]))
    assert not np.any(found.indices == np.arange(len(vectors))[:, None])


def test_neighbours_stay_in_their_block_and_come_from_the_other_table():
    blocks = np.array([0, 0, 1, 2, 0, 1, 1])
    found = [set(row) - {-1} for row in nearest(unit_vectors(7), blocks, 5, left_count=4).tolist()]
    assert found == [{4}, {4}, {5, 6}, set(), {0, 1}, {2}, {2}]


def test_the_sketch_keeps_the_spelling_cosines():
    words = Words.of([TEXTS])
    exact = ngram_vectors(words.pieces, words.letters)
    dense = sketch(exact)
    assert np.abs(dense @ dense.T - (exact @ exact.T).toarray()).mean() < 0.06


def test_a_score_book_scores_each_pair_once():
    asked = []
    book = ScoreBook(lambda pairs: asked.append(len(pairs)) or pairs.left + pairs.right / 10)
    assert book.scores(pairs_of((3, 1), (0, 2), (1, 3))).tolist() == [1.3, 0.2, 1.3]
    assert book.copy().scores(pairs_of((0, 2), (0, 1))).tolist() == [0.2, 0.1]
    assert asked == [2, 1] and len(book.scored) == 2


def test_a_chain_is_no_group():
    chain = {(item, item + 1): 0.9 - item / 100 for item in range(5)}
    assert average_linkage(np.arange(6), verdicts_of(chain)).tolist() == [0, 0, 2, 2, 4, 4]


def test_one_wrong_pair_does_not_join_two_groups():
    cliques = {(a, b): 0.8 for start in (0, 3) for a in range(start, start + 3) for b in range(a + 1, start + 3)}
    assert average_linkage(np.arange(6), verdicts_of(cliques | {(2, 3): 0.7})).tolist() == [0, 0, 0, 3, 3, 3]


def test_items_that_are_apart_never_share_a_group_through_a_third():
    triangle = {(0, 1): 0.99, (0, 2): 0.9, (1, 2): 0.8}
    assert average_linkage(np.arange(3), verdicts_of(triangle, apart=[(0, 1)])).tolist() == [0, 1, 0]


def test_known_matches_join_unless_a_known_non_match_forbids_it():
    groups = answered_groups(7, pairs_of((1, 2), (2, 3), (5, 6), (3, 4)), pairs_of((1, 4)))
    assert groups.tolist() == [0, 1, 1, 1, 4, 5, 5]


@pytest.mark.parametrize(("preference", "expected"), [([0, 1, 2], [KEPT, 0, KEPT]), ([1, 2, 0], [1, KEPT, 1])])
def test_an_item_goes_only_for_one_that_it_matches(preference, expected):
    verdicts = verdicts_of({(0, 1): 0.9, (1, 2): 0.9})
    assert choose_survivors(np.zeros(3, int), np.array(preference), verdicts).tolist() == expected


def test_one_to_one_takes_the_surest_first_and_counts_copies():
    pairs = ScoredPairs(np.array([0, 0, 1, 1]), np.array([2, 3, 2, 3]), np.array([0.6, 0.5, 0.9, 0.8]))
    assert one_to_one(pairs).scores.tolist() == [0.9, 0.5]
    assert one_to_one(pairs, np.array([1, 3, 2, 1])).scores.tolist() == [0.9, 0.9, 0.8]


LONG = " ".join(TEXTS[:8])
TOLD = "It holds a lamp for my sister, who moves house on Friday and would like to have some light by then."
RETOLD = "My sister is moving at the end of the week, and the lamp was meant as a present for her new home."
DICTIONARY = {"card", "cart", "arrived", "payment", "safe", "iran", "iraq", "proceedings", "login", "male", "female"}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("Take 5 mg daily", "Take 50 mg daily", "NUMBER"),
        ("Take 1.5 mg daily", "take 15 mg daily!", "NUMBER"),
        ("It is -5 degrees", "It is 5 degrees", "NUMBER"),
        ("Please cancel order 48213.", "Cancel my order 48231 today", "NUMBER"),
        ("Cancel the order", "Cancel the order 17", "NUMBER"),
        ("See https://a.example/x", "See https://a.example/y", "LINK"),
        ("Write to ann@a.example", "Write to bob@a.example", "LINK"),
        ("The drug is safe", "The drug is not safe", "NEGATION"),
        ("I can log in", "I can’t login", "NEGATION"),
        ("It works", "It doesnt work", "NEGATION"),
        ("It was paid, not sent", "It was not paid, sent", "NEGATION"),
        ("Die Karte ist angekommen", "Die Karte ist nicht angekommen", "NEGATION"),
        ("我的卡到了", "我的卡没到", "NEGATION"),
        ("Alice paid Bob", "Bob paid Alice", "ROLES"),
        ("I owe you money", "You owe me money", "ROLES"),
        ("Flights from New York to Rome", "flights from Rome to New York today", "ROLES"),
        ("The drug is safe", "The drug is unsafe", "WORD"),
        ("Plan A costs too much", "Plan B costs too much", "WORD"),
        ("It can be done", "It must be done", "WORD"),
        ("Take five mg daily", "Take 50 mg daily", "NUMBER"),
        ("Please ship to 12 Oak Street, Leeds", "Please ship to 12 Elm Street, York", "WORD"),
        ("I am happy with it", "I am not at all happy with what you sold it as", "NEGATION"),
        ("Turn alerts on", "Turn alerts off", "WORD"),
        ("My card is empty", "My cart is empty", "WORD"),
        ("How do I learn C++?", "How do I learn C#?", "WORD"),
        ("Delivery 👍", "Delivery 👎", "WORD"),
        ("It costs $5", "It costs €5", "WORD"),
        (f"{LONG} Now the screen of my laptop is on fire.", f"{LONG} Besides, your invoice lacks our address.", "WORD"),
        ("I forgot my password.", "I forgot my password. Someone stole the card, block it.", "ADDITION"),
        ("My card hasn't arrived yet", "My card has not arrived yet.", "NONE"),
        ("I cannot pay", "I can't pay", "NONE"),
        ("The paymnet failed", "The payment failed", "NONE"),
        ("Payments failing", "payment failed", "NONE"),
        ("It costs 1,000.00", "It costs 1000", "NONE"),
        ("8gb stick", "8 GB stick", "NONE"),
        ("I can't log in", "I cannot login", "NONE"),
        ("Café Zoë", "cafe zoe", "NONE"),
        ("See www.a.example/x/", "See https://a.example/x", "NONE"),
        ("Yesterday I lost the card", "I lost the card yesterday", "NONE"),
        ("Send it to Rome from Oslo", "Send it from Oslo to Rome", "NONE"),
        ("cats and dogs", "dogs and cats", "NONE"),
        ("It is safe", "It isn`t safe", "NEGATION"),
        ("It is safe", "It isn 't safe", "NEGATION"),
        ("It is safe", "It is n't safe", "NEGATION"),
        ("IT DOESN T START", "it does not start", "NONE"),
        ("I can;t pay", "I cannot pay", "NONE"),
        ("Can T-Mobile unlock it?", "Can T-Mobile not unlock it?", "NEGATION"),
        ("What papers do I need to renew the lease?", "We would rather not renew the lease.", "NEGATION"),
        ("Where and when can I sign the form?", "I refuse to sign the form today", "NEGATION"),
        ("Ada is known for accepting every offer", "Sadly Ada never quite accepted the offer", "NEGATION"),
        (f"When will the parcel come? {TOLD}", f"My order has not come. {RETOLD}", "NONE"),
        (f"The parcel came. {TOLD}", f"The parcel never came. {RETOLD}", "NEGATION"),
        ("Since Monday my printer fails to start", "Oddly the office printer will not start today", "NONE"),
        ("Black non-stick pan with glass lid", "Large nonstick pan, for any hob", "NONE"),
        ("Annals of Botany, No. 5, spring issue", "Ann. Bot. 5 with colour plates", "NONE"),
        ("How do I reset my password?", "Password reset steps needed. No idea where", "NONE"),
        ("Adults take 5 mg each morning", "The daily dose is 50 mg for grown people", "NUMBER"),
        ("I ordered a week ago, where is it?", "My purchase from 2 weeks back is missing", "NUMBER"),
        ("Two men paddle across a lake", "Three men sit in a canoe", "NUMBER"),
        ("I ordered two weeks ago, where is it?", "My purchase from 2 weeks back is missing", "NONE"),
        ("I ordered a week ago, where is it?", "My purchase from 1 week back is missing", "NONE"),
        ("Clip art, 600 000 images on one disc", "Boxed set of 600000 images", "NONE"),
        ("I was charged $20 for the permit", "The parking permit cost a fee of $200", "NUMBER"),
        ("The flight leaves at 9 am on Monday", "Monday's plane departs around 11 am", "NUMBER"),
        ("Move the server off Python 3.9 soon", "This week our host must leave Python 3.12", "NUMBER"),
        ("Photo suite, boxed, Acme 19.99", "Deluxe photo kit for Windows, Acme 21.99", "NONE"),
        ("How do I lock my card from the app?", "Is there a way to unlock the card while abroad?", "WORD"),
        ("The pill is safe to take with milk", "Doctors warn that the pill is unsafe", "WORD"),
        ("Uploading a photo takes ages today", "Why so slow when I download photos?", "WORD"),
        ("Steps to enable alerts on a phone", "Can alerts be disabled for good?", "WORD"),
        ("The March invoice was not paid by the client", "Still unpaid: our bill from March", "NONE"),
        ("How do I lock or unlock my card?", "Need a way to unlock the card while abroad", "NONE"),
        ("Un-recognized selector sent by a drawer", "Crash with unrecognized selector", "NONE"),
        ("I asked for 30 pounds and got 10", "The machine gave 10 pounds instead of 30", "NONE"),
        ("Where has my parcel got to?", "The delivery is very late this week.", "NONE"),
    ],
)
def test_contrasts(first, second, expected):
    words = Words.of([[first, second]])
    ours, theirs = ([words.vocabulary[number] for number in words.sequences[text]] for text in (0, 1))
    for pair in ((ours, theirs), (theirs, ours)):
        assert find_contrast(*pair, DICTIONARY.__contains__) is Contrast[expected]


BANNER = "this message is meant only for its recipient so if it reached you by mistake then tell us and delete it"


@pytest.mark.parametrize("form", ["{banner} {text}", "{text}\n\n{banner}", "{banner} {text} {banner} again"])
@pytest.mark.parametrize("banner", [BANNER, LONG, "本邮件仅供指定收件人使用如误收请通知发件人并删除"])
@pytest.mark.parametrize("count", [3, 60])
def test_boilerplate_is_removed_wherever_it_stands(form, banner, count):
    texts = TEXTS[20::3][:count]
    (own,) = remove_boilerplate([[form.format(banner=banner, text=text) for text in texts]]).columns
    assert [part.removesuffix(" again") for part in own] == texts


def test_boilerplate_leaves_each_column_its_own_part():
    titles, bodies = TEXTS[:12], TEXTS[100:160:5]
    assert remove_boilerplate([titles, [f"{body} {BANNER}" for body in bodies]]).columns == [titles, bodies]


def test_what_copies_share_is_no_boilerplate():
    words = LONG.split()
    copies = [" ".join([*words[:at], words[at] + "x", *words[at + 1 :]]) for at in range(3, len(words), 14)]
    assert len(copies) > 3 and remove_boilerplate([copies]).columns == [copies]
    few = [LONG, f"{LONG} 77", LONG.replace("arrives", "arives")]
    assert remove_boilerplate([few]).columns == [few]


def test_the_logistic_fit_equals_scikit_learns(monkeypatch):
    monkeypatch.setattr(learning, "_SLIP", 0)
    generator = np.random.default_rng(0)
    inputs = generator.normal(size=(200, 4))
    outcomes = generator.random(200) < special.expit(inputs @ [2, -1, 0, 0.5])
    weights, covariance = learning.fit_logistic(inputs, outcomes, learning.Prior(np.zeros(4), np.ones(4)))
    assert_same(weights, LogisticRegression(fit_intercept=False, tol=1e-9).fit(inputs, outcomes).coef_[0], 1e-4)
    assert np.all(np.abs(weights - [2, -1, 0, 0.5]) < 3 * np.sqrt(covariance.diagonal()))
