"""The cosine before training: the baseline of every run, and where a siamese model starts."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from hf_pairs.models.pair_model import PairModel
from hf_pairs.models.siamese import SiameseClassifier, SiameseConfig

# For a standard deviation of the cosine, in logits or in standard deviations of the scores. With a flat or a falling
# line the model would not start as its cosine, and its encoder would get no gradient or the opposite one.
_LEAST_SLOPE = {"logits": 0.5, "scores": 0.25}
_LEAST_SPREAD = 1e-3


def plain_cosine(model: PairModel) -> SiameseClassifier:
    """Return a model whose logit is the cosine of the encoder in `model`. A cross-encoder's vector is its mean token.

    A siamese `model` is itself returned, without its scale and shift.
    """
    if isinstance(model, SiameseClassifier):
        model.set_head(1.0, 0.0)
        return model
    config = SiameseConfig(classes=[], pooling="mean", max_seq_length=model.config.max_seq_length)
    return SiameseClassifier(config, model.encoder.base_model).to(model.device)


def fit_head(model: SiameseClassifier, cosines: np.ndarray, targets: np.ndarray) -> None:
    """Give `model` the scale and shift that best turn these `cosines` into their `targets`."""
    middle = float(cosines.mean())
    spread = max(float(cosines.std()), _LEAST_SPREAD)
    standard = (cosines - middle) / spread
    if model.is_regression:
        slope, level = _line_for_scores(standard, targets)
    else:
        slope, level = _line_for_logits(standard, targets, model.config.class_weights)
    scale = slope / spread
    model.set_head(scale, level - scale * middle)


def _line_for_scores(standard: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
    slope = np.mean(standard * (scores - scores.mean()))
    least = _LEAST_SLOPE["scores"] * max(scores.std(), _LEAST_SPREAD)
    return float(max(slope, least)), float(scores.mean())


def _line_for_logits(standard: np.ndarray, classes: np.ndarray, weights: list[float] | None) -> tuple[float, float]:
    if len(set(classes)) < 2:  # as in a small sample of the data
        return _LEAST_SLOPE["logits"], 0.0
    regression = LogisticRegression(class_weight=dict(enumerate(weights)) if weights else None)
    regression.fit(standard[:, None], classes.astype(int))
    return max(regression.coef_.item(), _LEAST_SLOPE["logits"]), regression.intercept_.item()
