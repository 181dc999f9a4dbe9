"""Plots of single patients: pressure-volume loops, and the network against personalisation."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from fedmore.errors import FedmoreError
from tasks.intake.table_records import stated_patient
from tasks.wbc.answers import NO_FIT
from tasks.wbc.data import Case
from tasks.wbc.physiology.circulation import beat
from tasks.wbc.physiology.personalisation import personalise
from tasks.wbc.physiology.quantities import MEASUREMENTS, MEASURES

_SIDES = (("Left ventricle", "#b2182b"), ("Right ventricle", "#2166ac"))


def draw_loops(case: Case) -> Figure:
    problem = case.problem()
    patient = None if problem else personalise(case.at_model_rate(MEASUREMENTS)[None], case.means)
    if not (patient and patient.fitted[0]):
        raise FedmoreError(f"{case.row.place} is {problem or NO_FIT}.", "Check its values.")
    _, trace = beat(patient.sides, patient.volumes)
    figure = Figure(figsize=(9, 4), layout="constrained")
    whose = stated_patient(case.row) or f"Line {case.row.line}"
    figure.suptitle(
        f"{whose}: simulated from the measurements", fontsize="medium", parse_math=False
    )
    for index, (title, colour) in enumerate(_SIDES):
        volume, pressure = trace.ventricular_volume[0, index], trace.ventricular_pressure[0, index]
        ventricle, axes = patient.sides[0, index]["ventricle"], figure.add_subplot(1, 2, index + 1)
        axes.fill(volume, pressure, colour, alpha=0.1)
        axes.plot(volume, pressure, colour)
        label = f"maximum elastance, {ventricle['most']:.2f} mmHg/mL"
        start = ventricle["dead_volume"], 0
        axes.axline(start, slope=ventricle["most"], color="grey", linestyle="--", label=label)
        axes.set(title=title, xlabel="Volume (mL)", ylabel="Pressure (mmHg)")
        axes.set(xlim=(0, 1.1 * volume.max()), ylim=(0, 1.3 * pressure.max()))
        axes.legend(loc="upper right")
    return figure


def draw_scatter(predicted: NDArray[np.floating], true: NDArray[np.floating]) -> Figure:
    figure = Figure((12, 9), layout="constrained")
    figure.supxlabel("personalisation")
    figure.supylabel("network")
    for axes, name, x, y in zip(
        figure.subplots(3, 4).flat, MEASURES, true.T, predicted.T, strict=True
    ):
        axes.axline((x.min(), x.min()), slope=1, color="0.8", zorder=0)
        axes.scatter(x, y, s=5)
        axes.set_title(name, size=9)
    return figure
