"""A clean table to plant target leaks in, and its audit by the target rules."""

import numpy as np
import pandas as pd

import leakcheck

RULES = ["target-derived", "target-proxy", "order-leak"]
ROW_COUNT = 1200


def build_table(rng):
    """Return a table without a leak, whose binary target depends on `w`."""
    frame = pd.DataFrame(rng.gamma(9, 20, (ROW_COUNT, 3)).round(2), columns=["u", "v", "w"])
    return frame.assign(
        visits=rng.poisson(3, ROW_COUNT),
        load=np.where(rng.random(ROW_COUNT) < 0.1, np.nan, rng.gamma(2, 3, ROW_COUNT).round(3)),
        region=rng.choice(["north", "south", "east"], ROW_COUNT),
        y=(frame.w + rng.normal(0, 90, ROW_COUNT) > 190) * 1,
    )


def list_findings(frame, **keys):
    """Audit `frame` with its last quarter as the test set."""
    train_size = len(frame) * 3 // 4
    result = leakcheck.audit(
        train=frame[:train_size], test=frame[train_size:], target="y", select=RULES, **keys
    ).to_dict()
    assert result["faults"] == []
    return result["findings"]


def list_leaks(frame, **keys):
    """Return the warnings and errors."""
    return [finding for finding in list_findings(frame, **keys) if finding["severity"] != "note"]


def list_errors(frame):
    return [finding for finding in list_findings(frame) if finding["severity"] == "error"]


def draw_mask(rng, fraction):
    return rng.random(ROW_COUNT) < fraction
