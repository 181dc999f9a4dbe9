"""The simulator, and personalising it."""

import numpy as np
import pytest
from circulation.base import remove_units
from circulation.regazzoni2020 import Regazzoni2020
from scipy.integrate import solve_ivp
from scipy.optimize import root

from tasks.wbc.physiology.circulation import PERIOD, SIDE, beat
from tasks.wbc.physiology.filling import usual_filling
from tasks.wbc.physiology.personalisation import INERTANCE, observe, personalise, set_directly
from tasks.wbc.physiology.quantities import MEASURES
from tasks.wbc.synthetic import draw_measurements, draw_patients

ADULT = np.array([[120, 80, 125, 300, 25, 10, 140, 320, 50.0]])


def settle(sides, volumes, beats=150):
    for _ in range(beats):
        volumes, _ = beat(sides, volumes)
    return volumes


def test_volume_is_conserved_while_it_shifts():
    patient = personalise(ADULT)
    start = patient.volumes * np.random.default_rng(0).uniform(0.7, 1.3, (1, 2, 4))
    end = settle(patient.sides, start)
    assert abs(end - start).max() > 10
    assert end.sum() == pytest.approx(start.sum(), rel=1e-12)


def test_it_agrees_with_the_circulation_package(tmp_path):
    """Its defaults, without what either model lacks: its inertances, our proximal resistance."""
    values = remove_units(Regazzoni2020.default_parameters())
    start = remove_units(Regazzoni2020.default_initial_conditions())
    sides, volumes = np.zeros((1, 2), SIDE), np.zeros((1, 2, 4))
    for index, (heart, bed) in enumerate((("L", "SYS"), ("R", "PUL"))):
        vessels = values["circulation"][bed]
        vessels["L_AR"] = vessels["L_VEN"] = 1e-7
        chambers = [
            (c["EB"], c["EA"] + c["EB"], c["V0"], c["tC"] % PERIOD, c["TC"], c["TR"], 1)
            for c in (values["chambers"][heart + part] for part in "AV")
        ]
        windkessel = 0, vessels["C_AR"], vessels["R_AR"]
        valve, veins = values["valves"]["AV"]["Rmin"], (vessels["C_VEN"], vessels["R_VEN"])
        sides[0, index] = (*chambers, valve, *windkessel, *veins)
        in_vessels = (start[f"p_{part}_{bed}"] * vessels[f"C_{part}"] for part in ("AR", "VEN"))
        volumes[0, index] = start[f"V_{heart}A"], start[f"V_{heart}V"], *in_vessels
    _, ours = beat(sides, settle(sides, volumes, beats=3))

    theirs = Regazzoni2020(values, outdir=tmp_path)
    times, state = PERIOD * np.linspace(3, 4, 401), [start[name] for name in theirs.state_names()]
    solution = solve_ivp(
        lambda t, y: theirs.rhs(t, y).copy(), (0, times[-1]), state, "LSODA", times, rtol=1e-6
    )
    expected = dict(zip(theirs.state_names(), solution.y, strict=True))
    for found, names in (
        (ours.ventricular_volume, ("V_LV", "V_RV")),
        (ours.arterial_pressure, ("p_AR_SYS", "p_AR_PUL")),
    ):
        assert np.allclose(found[0], [expected[name] for name in names], rtol=0.02, atol=0)


@pytest.mark.parametrize(
    "known",
    [
        {"most": (2.5, 0.45), "rise": (0.34, 0.32), "distal": (1, 0.08), "compliance": (1.6, 4)},
        {"most": (1.1, 0.6), "rise": (0.3, 0.33), "distal": (1.4, 0.25), "compliance": (1, 2)},
    ],
    ids=["healthy", "failing"],
)
def test_known_parameters_are_recovered(known):
    """The patient is made by running forward to a steady beat, with no help from the fit."""
    sides = set_directly(ADULT)
    for name, values in known.items():
        (sides if name in SIDE.names else sides["ventricle"])[name] = values
    sides["proximal"] = np.sqrt(INERTANCE / sides["compliance"])
    sides["ventricle"]["least"] = 0.07, 0.04
    volumes = np.array([[[40, 120, 130, 400], [40, 130, 50, 120]]]) * 1.2

    def run(dead_volumes):
        sides["ventricle"]["dead_volume"] = dead_volumes
        return observe(sides, settle(sides, volumes))[1]

    def against_the_rule(trial):
        return set_directly(run(trial))["ventricle"]["dead_volume"][0] / trial - 1

    solution = root(against_the_rule, [15, 15], options={"eps": 1e-6})
    assert abs(solution.fun).max() < 1e-4
    seen = run(solution.x)
    found = personalise(seen[:, :9], np.column_stack([seen[:, 9:], [np.nan]]))
    assert found.fitted.all()
    for name, values in known.items():
        recovered = (found.sides if name in SIDE.names else found.sides["ventricle"])[name][0]
        assert recovered == pytest.approx(values, rel=2e-3)


def test_a_personalised_circulation_keeps_giving_its_measurements():
    measurements = draw_measurements(70, np.random.default_rng(1))
    patients = personalise(measurements)
    assert patients.fitted.all()
    later = observe(patients.sides, settle(patients.sides, patients.volumes, beats=30))[1]
    assert np.allclose(later[:, :9], measurements, rtol=1e-3)
    assert np.allclose(later[:, 9], usual_filling(measurements[:, 5])[:, 0], rtol=1e-3)


def test_measurements_that_no_such_circulation_gives_are_not_fitted():
    # A large stroke with next to no pressure to drive it through the lungs.
    hopeless = [120, 80, 300, 100, 6, 5.9, 310, 100, 20]
    assert personalise(np.array([hopeless, *ADULT])).fitted.tolist() == [False, True]


def test_virtual_patients_centre_on_adult_values():
    measures = dict(zip(MEASURES, np.median(draw_patients(200, seed=0)[1], axis=0), strict=True))
    assert 0.6 < measures["systemic_resistance_mmhg_s_per_ml"] < 1.2
    assert 0.03 < measures["pulmonary_resistance_mmhg_s_per_ml"] < 0.19
    assert 1.5 < measures["lv_max_elastance_mmhg_per_ml"] < 3.5
