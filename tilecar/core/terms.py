"""On what terms a model, and so whatever it finds, may be used."""

UNSTATED = "The model states no terms of use. They are those of the data that it learnt from."
NON_COMMERCIAL = (
    "Non-commercial use only: the model descends from the weights of tilecar 0.1.0, which learnt from data for "
    "academic use. For paid work, scan again with today's default model, or with one adapted from it."
)
NON_COMMERCIAL_CREDIT = "iSAID labels (Zamir et al. 2019) on DOTA images (Xia et al. 2018), for academic use only."
NON_COMMERCIAL_FINGERPRINTS = frozenset({"858d4547d8e0a04a", "429fc0cf77ada719", "89548fdc4ecd08b5"})
"""Of the three models of 0.1.0, whose files state no terms."""
