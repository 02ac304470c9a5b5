"""Fits the head that ships with the package, and beside it one for each corpus that has never seen that corpus.

The head must hold for any encoder, for a file of any size and for any share of duplicates. So each corpus is seen
whole with every encoder, and in many parts: small and large, thinned of duplicates, and split into two tables.
"""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import constants

from benchmarks.common import MINILM, parser
from benchmarks.corpora import Corpus, all_corpora, small_files
from hf_pairs import Encoder, Texts
from hf_pairs.inference.encoder import Role
from hf_pairs.inference.progress import chunks
from hf_pairs.matching.candidates import Candidates
from hf_pairs.matching.comparison import Comparison
from hf_pairs.matching.evidence import Evidence
from hf_pairs.matching.head import SHIPPED_HEAD, Head
from hf_pairs.matching.items import Items
from hf_pairs.matching.neighbourhoods import NEIGHBOURS, Neighbourhoods

ENCODERS = (MINILM, "intfloat/e5-small-v2", "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
HELD_OUT_HEADS = Path("runs/heads")
HELD_OUT = ("cora", "eclipse", "mrpc", "abt_buy", "amazon_google")

_PARTS = {6: 60, 25: 24, 120: 12, 700: 4}  # how many parts of each size
_PART_WEIGHT = 0.15  # of the parts of one size, beside the whole corpus's 1
_SMALL_FILES, _SMALL_FILES_WEIGHT = 400, 2
_PAIRS_KEPT = 4000
_NETWORKS, _UNITS, _STEPS, _BATCH = 4, 24, 1500, 2048
_WEIGHT_DECAY = 3e-4


@dataclass(frozen=True)
class Examples:
    """Pairs to fit on: their evidence by name, whether each is a match, and its weight."""

    family: str
    features: dict[str, np.ndarray]
    targets: np.ndarray
    weights: np.ndarray


class RememberingEncoder(Encoder):
    """Encodes each text once, for a corpus and for all of its parts."""

    def __init__(self, name: str, precision: str) -> None:
        super().__init__(name, precision=precision)
        self.known: dict[str, np.ndarray] = {}
        self.fingerprint = cache(self.fingerprint)

    def encode_chunks(self, texts: Sequence[str], normalize: bool = False, role: Role = None) -> Iterator[np.ndarray]:
        """`Encoder.encode_chunks`, at unit length."""
        new = [text for text in texts if text not in self.known]
        vectors = (vector for chunk in super().encode_chunks(new, normalize=True) for vector in chunk)
        self.known.update(zip(new, vectors, strict=True))
        return (np.array([self.known[text] for text in chunk]) for chunk in chunks(texts))


def gather_examples(data: Path, encoders: Sequence[RememberingEncoder]) -> Iterator[Examples]:
    """The pairs of every corpus and of its parts. Each corpus weighs the same."""
    generator = np.random.default_rng(0)
    for corpus in all_corpora(data):
        print(corpus.family, flush=True)
        for encoder in encoders:
            yield _examples(corpus, encoder, 1 / len(encoders), generator)
        vectors = encoders[0].encode([next(iter(record.values())) for record in corpus.records])
        for size, count in _PARTS.items():
            for number in range(count):
                part = _part(corpus, size, vectors, generator)
                yield _examples(part, encoders[number % len(encoders)], _PART_WEIGHT / count, generator)
    for number, small_file in enumerate(small_files(_SMALL_FILES)):
        yield _examples(small_file, encoders[number % len(encoders)], _SMALL_FILES_WEIGHT / _SMALL_FILES, generator)


def _part(corpus: Corpus, size: int, vectors: np.ndarray, generator: np.random.Generator) -> Corpus:
    """Some groups of a corpus: any, or those on one topic. At times most lose their duplicates."""
    groups = corpus.groups
    group_count = groups.max() + 1
    turn = generator.random(group_count)
    if generator.random() < 0.75:
        distance = np.full(group_count, np.inf)
        np.minimum.at(distance, groups, -vectors @ generator.choice(vectors))
        turn = (turn + 0.5) * np.argsort(np.argsort(distance))

    shuffled = generator.permutation(len(groups))
    is_kept = (generator.random(group_count) < generator.choice([1, 0.3, 0.1]))[groups]
    is_kept &= generator.random(len(groups)) < max(2, size / 4) / np.bincount(groups)[groups]
    is_kept[shuffled[np.unique(groups[shuffled], return_index=True)[1]]] = True
    rows = np.flatnonzero(is_kept)
    part = corpus.take(rows[np.argsort(turn[groups[rows]], kind="stable")[:size]])

    if part.sides is None and generator.random() < 0.25:
        part = replace(part, sides=generator.random(len(part.groups)) > generator.choice([0.5, 0.5, 0.1]))
    is_one_sided = part.sides is not None and len(set(part.sides)) == 1
    return replace(part, sides=None) if is_one_sided else part


def _examples(corpus: Corpus, encoder: Encoder, weight: float, generator: np.random.Generator) -> Examples:
    columns = [name for name in corpus.records[0] if name != "price" or generator.random() < 0.6]
    if "manufacturer" in columns and generator.random() < 0.3:
        columns.remove("manufacturer")
    tables = [corpus]
    if corpus.sides is not None:
        tables = [corpus.take(np.flatnonzero(corpus.sides == side)) for side in (0, 1)]
    items = Items.of([Texts.read(table.records, columns) for table in tables])
    comparison = Comparison(items, encoder)
    candidates = Candidates.find(comparison, NEIGHBOURS)
    pairs = candidates.pairs(NEIGHBOURS)
    features = Evidence(comparison, Neighbourhoods(comparison, candidates)).features(pairs)
    groups = np.concatenate([table.groups for table in tables])[items.first_rows]
    targets = groups[pairs.left] == groups[pairs.right]

    # Most pairs are plainly no match, and a sample stands for them.
    similarity = (features["meaning"] + features["spelling"]) / 2
    chances = np.select([targets | (features["lead_high"] > -0.03), similarity > 0.55], [1, 0.4], 0.06)
    chances *= min(1, _PAIRS_KEPT / max(1, chances.sum()))
    kept = generator.random(len(pairs)) < chances
    weights = weight / chances[kept] / max(targets.sum(), 0.3 * len(items))
    return Examples(corpus.family, {name: values[kept] for name, values in features.items()}, targets[kept], weights)


def fit(examples: Sequence[Examples]) -> Head:
    """A few small networks, whose mean is again one network."""
    names = [name for name in examples[0].features if all(name in part.features for part in examples)]
    inputs = np.concatenate([np.array([part.features[name] for name in names], np.float32).T for part in examples])
    targets = torch.tensor(np.concatenate([part.targets for part in examples])).float()
    weights = torch.tensor(np.concatenate([part.weights for part in examples])).float()
    mean, scale = inputs.mean(axis=0), inputs.std(axis=0)
    standardised = torch.tensor((inputs - mean) / scale)
    networks = [_fit_network(standardised, targets, weights / weights.mean(), seed) for seed in range(_NETWORKS)]
    hidden, output = ([network[index].requires_grad_(False) for network in networks] for index in (0, 2))
    return Head(
        names=np.array(names),
        mean=mean,
        scale=scale,
        hidden_weights=torch.cat([layer.weight for layer in hidden]).T.numpy(),
        hidden_bias=torch.cat([layer.bias for layer in hidden]).numpy(),
        output_weights=torch.cat([layer.weight[0] for layer in output]).numpy() / _NETWORKS,
        output_bias=sum(layer.bias for layer in output).numpy() / _NETWORKS,
    )


def _fit_network(inputs: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor, seed: int) -> torch.nn.Sequential:
    torch.manual_seed(seed)
    hidden, output = torch.nn.Linear(inputs.shape[1], _UNITS), torch.nn.Linear(_UNITS, 1)
    network = torch.nn.Sequential(hidden, torch.nn.Tanh(), output)
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, _STEPS)
    for _ in range(_STEPS):
        batch = torch.randint(len(targets), (_BATCH,))
        logits = network(inputs[batch])[:, 0]
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets[batch], weights[batch])
        loss += _WEIGHT_DECAY * (hidden.weight.square().sum() + 0.1 * output.weight.square().sum())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network


def save_heads(examples: Sequence[Examples]) -> None:
    """Write the shipped head, and those that the benchmark of unseen corpora uses."""
    fit(examples).save(SHIPPED_HEAD)
    HELD_OUT_HEADS.mkdir(parents=True, exist_ok=True)
    for family in HELD_OUT:
        fit([part for part in examples if part.family != family]).save(HELD_OUT_HEADS / f"{family}.json")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--also", nargs="+", default=[], help="more encoders, such as one that `tsdae` trained")
    options.add_argument("--precision", default="bf16")
    args = options.parse_args()
    logging.getLogger("hf_pairs").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as constants.HF_ASSETS_CACHE:
        models = [RememberingEncoder(name, args.precision) for name in (*ENCODERS, *args.also)]
        save_heads(list(gather_examples(args.data, models)))
