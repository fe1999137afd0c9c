"""A quick run of the calibration and power benchmarks, and the p-values that they depend on."""

import numpy as np
import pytest
from calibration import run_trials
from power import RULES
from scenarios import SHIFTED
from scipy.signal import lfilter

import leakcheck
from leakcheck.stats.bins import bin_categories, bin_numbers
from leakcheck.stats.dependence import SamplingDesign, assign_blocks
from leakcheck.stats.histogram_tests import run_shift_test

ROW_COUNT, REFERENCE_SIZE = 600, 450
IS_CURRENT = np.arange(ROW_COUNT) >= REFERENCE_SIZE
GROUP_IDS = np.arange(ROW_COUNT) // 10
SAMPLE_SIZES = (REFERENCE_SIZE, ROW_COUNT - REFERENCE_SIZE)
DESIGNS = {
    "independent": (SamplingDesign(IS_CURRENT), lambda rng: rng.normal(size=ROW_COUNT)),
    "grouped": (
        SamplingDesign(IS_CURRENT, (GROUP_IDS,)),
        lambda rng: rng.normal(size=ROW_COUNT)[GROUP_IDS] + rng.normal(0, 0.5, ROW_COUNT),
    ),
    "autocorrelated": (
        SamplingDesign(IS_CURRENT, block_ids=assign_blocks(SAMPLE_SIZES, SAMPLE_SIZES), is_time_ordered=True),
        lambda rng: lfilter([0.5], [1, -0.85], rng.normal(size=ROW_COUNT + 50))[50:],
    ),
}


def test_false_alarm_rate_with_all_rules_selected():
    # At a false alarm rate of 1%, two alarms in 45 audits occur for one seed in 13, and three for one in 100.
    alarms = [trial for trial in run_trials(45, seed=0, sizes=(200, 300, 500, 1000, 2000)) if trial.alarms]
    assert len(alarms) <= 2, alarms


@pytest.mark.parametrize("shift", SHIFTED)
def test_injected_shift_is_detected(rng, shift):
    report = leakcheck.audit(**SHIFTED[shift](rng, 4000), select=RULES)
    assert {finding.severity for finding in report.findings} & {"warning", "error"}


@pytest.mark.parametrize("design_name", DESIGNS)
def test_design_effect_calibrates_p_values(rng, design_name):
    design, draw_values = DESIGNS[design_name]
    results = [
        run_shift_test(binned, design, 0.02)
        for values in (draw_values(rng) for _ in range(150))
        for binned in (bin_numbers(values, IS_CURRENT), bin_categories(np.digitize(values, [-1, 0, 2]), IS_CURRENT))
    ]
    naive_rate = np.mean([result.naive_p_value < 0.02 for result in results])
    corrected_rate = np.mean([result.p_value < 0.02 for result in results])
    assert corrected_rate <= 0.03
    assert (naive_rate > 0.2) == (design_name != "independent")
