"""Small inputs that a plain cosine gets wrong, with published models. These tests skip where those can't be had."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from hf_pairs import Encoder, find_duplicates, find_links, search
from hf_pairs.defaults import DEFAULT_ENCODER

CASES = Path(__file__).parent / "cases" / "matching"
DOWNLOAD = """
import sys, huggingface_hub
print(huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=["*.json", "vocab.txt", "model.safetensors"]))
"""


@cache
def download(name):
    """In another process, since this one is offline and has an empty cache of its own."""
    online = {key: value for key, value in os.environ.items() if key not in ("HF_HOME", "HF_HUB_OFFLINE")}
    done = subprocess.run([sys.executable, "-c", DOWNLOAD, name], env=online, capture_output=True, text=True)
    return done.stdout.strip()


def published(name):
    return download(name) or pytest.skip(f"{name} can't be downloaded")


@pytest.fixture(scope="module")
def minilm():
    return Encoder(published(DEFAULT_ENCODER))


def lines(name):
    return (CASES / name).read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize(
    "name",
    [
        *(
            "unknown-tokens.txt",
            "high-cosine-model.txt",
            "short-banner.csv",
            "opposites.txt",
            "numbers.txt",
            "urls.txt",
        ),
        *("long-text-new-request-added.txt", "long-texts-answers-swapped.txt", "long-texts-other-numbers.txt"),
        "search-behind-banner.txt",
    ],
)
def test_rows_that_say_something_else_all_stay(minilm, name):
    found = find_duplicates(minilm, CASES / name)
    assert found.group_numbers.max() == len(found.texts.ids)


@pytest.mark.parametrize("words", [3, 6, 10, 15, 400])
def test_a_banner_of_any_length_joins_nothing(minilm, words):
    banner = " ".join(lines("search-behind-banner.txt")[0].split()[20 : 20 + words])
    texts = [f"{banner} {text}" for text in lines("high-cosine-model.txt")]
    assert find_duplicates(minilm, [*texts, texts[2].upper()]).group_numbers.tolist() == [*range(1, 13), 3]


def test_an_encoder_with_high_cosines_keeps_distinct_rows():
    found = find_duplicates(published("intfloat/e5-small-v2"), CASES / "high-cosine-model.txt")
    assert found.group_numbers.max() == 12


@pytest.mark.parametrize(
    "pair",
    [
        ("My card hasn't arrived yet.", "My card has not arrived yet."),
        ("The paymnet page freezes when I press the button.", "The payment page freezes when I press the button."),
        ("How can I reset my password?", "How do I reset my password?"),
        ("บัตรของฉันยังไม่มาถึงเลย", "บัตรของฉันยังไม่มาถึงเลย ครับ"),
    ],
)
@pytest.mark.parametrize("others", [[], ["ฉันต้องการยกเลิกคำสั่งซื้อ", "I want a refund.", "The lift is broken."]])
def test_rows_that_say_the_same_still_match(minilm, pair, others):
    assert find_duplicates(minilm, [*pair, *others]).duplicate_of.tolist() == [-1, 0, *[-1] * len(others)]


def test_a_chain_drops_no_row_for_one_that_it_does_not_match(minilm):
    vectors = minilm.encode(lines("chain.txt"), normalize=True)
    kept = find_duplicates(minilm, lines("chain.txt")).duplicate_of
    assert all(vectors[row] @ vectors[other] > 0.85 for row, other in enumerate(kept) if other >= 0)
    assert sum(kept < 0) >= 4


def test_a_long_copy_is_found_or_offered_for_review(minilm):
    texts = lines("long-texts-other-signature.txt")
    assert find_duplicates(minilm, texts).doubts.count == 1
    assert find_duplicates(minilm, [texts[0], texts[0].replace("courier", "couirer")]).duplicate_of[1] == 0


def test_a_ranking_model_gives_the_same_groups_in_either_order(minilm):
    texts, name = lines("row-order.txt"), published("cross-encoder/ms-marco-MiniLM-L6-v2")
    forward, backward = (find_duplicates(minilm, order, name).pairs() for order in (texts, texts[::-1]))
    assert [{p["sentence1"], p["sentence2"]} for p in forward] == [{p["sentence1"], p["sentence2"]} for p in backward]


def test_search_finds_a_line_by_its_last_sentence(minilm):
    queries = ["The zebra escaped from the zoo.", "My laptop is on fire.", "Invoice is wrong."]
    assert [hit["id"] for hit in search(minilm, CASES / "search-behind-banner.txt", queries, top_k=1)] == [1, 2, 3]


@pytest.mark.parametrize("one_to_one", [False, True])
def test_two_shops_with_other_column_names_link(minilm, one_to_one):
    links = find_links(minilm, CASES / "shop_a.csv", CASES / "shop_b.csv", one_to_one=one_to_one)
    assert [(pair["id1"], pair["id2"]) for pair in links.pairs()] == [("a1", "s1")]
