"""What is measured and what is worked out. Each name ends in its unit."""

import numpy as np

from tasks.wbc.physiology.circulation import PERIOD, Array

MEASUREMENTS = (
    "aortic_systolic_mmhg",
    "aortic_diastolic_mmhg",
    "lv_edv_ml",
    "lv_ejection_time_ms",
    "pulmonary_systolic_mmhg",
    "pulmonary_diastolic_mmhg",
    "rv_edv_ml",
    "rv_ejection_time_ms",
    "lv_esv_ml",
)
"""Four for each side, and one that gives the stroke volume of both."""

MEASURES = tuple(
    name
    for ventricle, vessels in (("lv", "systemic"), ("rv", "pulmonary"))
    for name in (
        f"{ventricle}_dead_volume_ml",
        f"{ventricle}_time_to_max_elastance_ms",
        f"{ventricle}_max_elastance_mmhg_per_ml",
        f"{vessels}_resistance_mmhg_s_per_ml",
        f"{vessels}_compliance_ml_per_mmhg",
        f"{vessels}_proximal_to_distal_ratio",
    )
)

MODEL_HEART_RATE = 60 / PERIOD


def by_side(measurements: Array) -> tuple[Array, Array, Array, Array, Array]:
    """Systolic and diastolic pressure, EDV, ESV and ejection time in seconds, as (patients, 2)."""
    systolic, diastolic, edv, ejection = np.moveaxis(measurements[:, :8].reshape(-1, 2, 4), -1, 0)
    stroke = edv[:, :1] - measurements[:, 8:9]
    return systolic, diastolic, edv, edv - stroke, ejection / 1000


def time_scale(names: tuple[str, ...], heart_rate: float) -> Array:
    """How many times the model's value each quantity is, in a heart that beats at another rate."""
    has_time = [name.endswith(("_ms", "_s_per_ml")) for name in names]
    return np.where(has_time, MODEL_HEART_RATE / heart_rate, 1.0)
