"""What a sample will support once it is checked, said before the work is done."""

from typing import Any

import numpy as np
import pandas as pd

from tilecar.study.sampling.estimate import LEAST_PLOTS, estimate
from tilecar.study.sampling.figures import BORROWED, ESTIMATED, EXACT
from tilecar.study.sampling.frame import Frame


def support(frame: Frame, cells: np.ndarray, weight: np.ndarray, overlap: pd.DataFrame | None) -> dict[str, Any]:
    """Describe the figures that plots in these `cells` will give, for the total and for any zones that they `overlap`.

    `below` and `above` are the arms of the total's interval as shares of it, if the plots show no error.
    """
    ground, plots = frame.scanned.total(), frame.scanned[cells]
    facts: dict[str, Any] = {"plots": len(cells), "cars": int(ground.detected), "zones": None}
    facts |= {
        "total": None,
        "below": None,
        "above": None,
        "more_plots": max(min(LEAST_PLOTS, len(frame)) - len(cells), 0),
    }
    if not facts["more_plots"]:
        best = estimate(ground, plots, plots.detected, weight)
        facts["total"] = EXACT if len(cells) == len(frame) else ESTIMATED
        facts |= {
            "below": (best.cars - best.low) / max(best.cars, 1),
            "above": (best.high - best.cars) / max(best.cars, 1),
        }
    if overlap is not None:
        drawn = overlap["cell"].isin(cells).groupby(overlap["zone"])
        have, is_exact = drawn.sum(), drawn.all()
        lack = np.maximum(np.minimum(drawn.size(), LEAST_PLOTS) - have, 0)
        counts = {EXACT: is_exact, ESTIMATED: ~is_exact & (lack == 0), BORROWED: (lack > 0) & bool(facts["total"])}
        facts["zones"] = {basis: int(each.sum()) for basis, each in counts.items()}
        if facts["total"]:
            wanted = overlap["cell"][(lack > 0)[overlap["zone"]].to_numpy()]
            facts["more_plots"] = int(min(lack.sum(), len(np.setdiff1d(wanted, cells))))
    return facts
