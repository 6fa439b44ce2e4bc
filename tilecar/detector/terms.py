"""A model's terms of use, its credits and its measured accuracy."""

import hashlib
from typing import Any

from tilecar.core.terms import NON_COMMERCIAL, NON_COMMERCIAL_CREDIT, NON_COMMERCIAL_FINGERPRINTS, UNSTATED
from tilecar.detector.cnn.rejection import CnnRejection
from tilecar.detector.model import Model
from tilecar.detector.model_file import fingerprint

_NON_COMMERCIAL_LAYER = "4426c84e4afd57f7"
"""The digest of the first layer of 0.1.0's default model, which adapting never changes."""


def _is_non_commercial(model: Model) -> bool:
    if isinstance(first := model.stages[0], CnnRejection):
        return hashlib.sha256(first.cnn.layers[0].weights.tobytes()).hexdigest().startswith(_NON_COMMERCIAL_LAYER)
    return fingerprint(model) in NON_COMMERCIAL_FINGERPRINTS


def terms_of(model: Model) -> dict[str, Any]:
    """Return `model_terms`, `model_credits` and `model_accuracy`, as results record them."""
    terms, credits = model.notes.get("terms") or UNSTATED, model.notes.get("credits") or []
    credits = [str(each) for each in credits] if isinstance(credits, list) else [str(credits)]
    if _is_non_commercial(model):
        terms, credits = NON_COMMERCIAL, list(dict.fromkeys([NON_COMMERCIAL_CREDIT, *credits]))
    return {"model_terms": str(terms), "model_credits": credits, "model_accuracy": str(model.notes.get("accuracy", ""))}
