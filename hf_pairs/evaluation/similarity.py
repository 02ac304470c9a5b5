"""How alike any model finds two texts."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hf_pairs.formats.saved import ModelKind, SavedModel
from hf_pairs.inference.classifier import Classifier, Pair
from hf_pairs.inference.encoder import Encoder, Role

Model = Encoder | Classifier


def load_model(name: str | os.PathLike[str], for_pairs: bool, **options: Any) -> Model:
    """An encoder or a classifier, whichever the folder or Hub id `name` holds, with these `options`.

    A siamese model is both, and is loaded as a classifier if it is `for_pairs`.
    """
    saved = SavedModel.read(name)
    is_classifier = saved.kind is ModelKind.CLASSIFIER or (saved.is_siamese and for_pairs)
    return Classifier(name, **options) if is_classifier else Encoder(name, **options)


def similarities(model: Model, pairs: Sequence[Pair]) -> np.ndarray:
    """For each pair of texts: an encoder's cosine, or a classifier's probability or score."""
    if isinstance(model, Classifier):
        return model.similarities(pairs)
    vectors = _vectors(model, (text for pair in pairs for text in pair))
    return np.array([vectors[first] @ vectors[second] for first, second in pairs])


def relevances(model: Model, pairs: Sequence[Pair]) -> np.ndarray:
    """For each query and document: a classifier's score, or the cosine under an encoder's prompts for search."""
    if isinstance(model, Classifier):
        return model.similarities(pairs)
    queries = _vectors(model, (query for query, _ in pairs), "query")
    documents = _vectors(model, (document for _, document in pairs), "document")
    return np.array([queries[query] @ documents[document] for query, document in pairs])


def _vectors(encoder: Encoder, texts: Iterable[str], role: Role = None) -> dict[str, np.ndarray]:
    distinct = list(dict.fromkeys(texts))
    return dict(zip(distinct, encoder.encode(distinct, normalize=True, role=role), strict=True))
