"""Replace the sites' totals by the figures that they gave, and add offers and a job's readers.

The figures stay as exact as they were reported.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

from fedmore import totals as kinds
from fedmore.protocol.status import FEDERATED, OWN, Coverage, Result, local_model
from fedmore.totals import Totals, bins, pool, ratios

revision = "3"
down_revision = "2"

_JSON = sa.JSON(none_as_null=True)
_UNKNOWN = "No reason was recorded."


def upgrade() -> None:
    connection = op.get_bind()
    stored = sa.MetaData()
    stored.reflect(connection)
    old = {
        name: connection.execute(stored.tables[name].select()).all()
        for name in ("jobs", "rounds", "totals", "results")
    }
    op.drop_table("totals")
    op.drop_table("results")
    validations, results = _create_tables()
    stored = sa.MetaData()
    stored.reflect(connection)
    jobs, rounds = stored.tables["jobs"], stored.tables["rounds"]

    scored: dict[Any, dict[str, Any]] = defaultdict(dict)
    tested: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    readers: dict[str, set[str]] = defaultdict(set)
    for row in old["totals"]:
        is_test = row.split == "test"
        (tested[row.job][FEDERATED] if is_test else scored[row.job, row.round])[row.site] = (
            row.totals
        )
        readers[row.job].add(row.site)
    for row in old["results"]:
        is_own = row.model == local_model(row.site)
        tested[row.job][row.model][row.site] = row.totals or row.reason
        tested[row.job][OWN] |= {row.site: row.totals or row.reason} if is_own else {}
    for row in old["rounds"]:
        readers[row.job].update(row.sites)

    rankings = {}
    for row in (row for row in old["rounds"] if (row.job, row.number) in scored):
        gaps = dict.fromkeys(row.sites, _UNKNOWN) | row.left_out
        result = _result(FEDERATED, gaps | scored[row.job, row.number], with_curves=False)
        rankings[row.job] = result.overall
        document = result.model_dump(mode="json")
        connection.execute(
            validations.insert().values(job=row.job, round=row.number, result=document)
        )
        this = rounds.c.job == row.job, rounds.c.number == row.number
        connection.execute(rounds.update().where(*this).values(coverage=document["coverage"]))
    for job in old["jobs"]:
        values: dict[str, Any] = {
            "readers": sorted(readers[(job.evaluation or {}).get("job", job.name)])
        }
        if job.tested_round:
            own = tested[job.name][FEDERATED]
            tested[job.name][FEDERATED] = dict.fromkeys(readers[job.name], _UNKNOWN) | own
        for model, by_site in tested[job.name].items():
            is_elsewhere = any(model != local_model(site) for site in by_site)
            if not is_elsewhere:
                continue
            result = _result(model, by_site, with_curves=True)
            document = result.model_dump(mode="json")
            connection.execute(results.insert().values(job=job.name, model=model, result=document))
            if model == FEDERATED:
                values["coverage"] = document["coverage"]
                rankings[job.name] = result.overall or rankings.get(job.name)
        if figures := rankings.get(job.name):
            values["ranking"] = figures.ranking.model_dump()
        connection.execute(jobs.update().where(jobs.c.name == job.name).values(values))


def _create_tables() -> tuple[sa.Table, sa.Table]:
    for name in ("coverage", "ranking", "readers", "lost_rounds", "earlier_models", "description"):
        op.add_column("jobs", sa.Column(name, _JSON))
    op.add_column("jobs", sa.Column("runner_up", sa.Integer))
    op.add_column("rounds", sa.Column("coverage", _JSON))
    op.create_table(
        "offers",
        sa.Column("site", sa.String, primary_key=True),
        sa.Column("offers", _JSON, nullable=False),
    )
    validations = op.create_table(
        "validations",
        sa.Column("job", sa.String, primary_key=True),
        sa.Column("round", sa.Integer, primary_key=True),
        sa.Column("result", _JSON, nullable=False),
        sa.ForeignKeyConstraint(
            ["job", "round"], ["rounds.job", "rounds.number"], ondelete="CASCADE"
        ),
    )
    results = op.create_table(
        "results",
        sa.Column("job", sa.String, sa.ForeignKey("jobs.name"), primary_key=True),
        sa.Column("model", sa.String, primary_key=True),
        sa.Column("result", _JSON, nullable=False),
    )
    return validations, results


def _result(model: str, by_site: Mapping[str, Any], with_curves: bool) -> Result:
    """Each site has its stored totals, or the reason why it has none."""
    totals = {s: _totals(t) for s, t in sorted(by_site.items()) if not isinstance(t, str)}
    curves: dict[str, Any] = {} if with_curves else {"curves": []}
    return Result(
        model=model,
        overall=pool(totals.values()).figures().model_copy(update=curves) if totals else None,
        coverage=Coverage(
            sites=list(totals), gaps={s: by_site[s] for s in sorted(by_site.keys() - totals.keys())}
        ),
        by_site={site: each.figures().model_copy(update=curves) for site, each in totals.items()},
    )


def _totals(stored: Mapping[str, Any]) -> Totals:
    """Version 2 took each sample for another patient."""
    kind, names = stored["kind"], tuple(stored.get("names", ()))
    old = {n: np.array(v, np.float64) for n, v in stored.items() if n not in {"kind", "names"}}
    match kind:
        case "binary" | "risk":
            binary = kinds.RiskTotals if kind == "risk" else kinds.BinaryTotals
            return binary.of_histograms(
                [old["negatives"], old["positives"]], [stored["loss_sum"], 0]
            )
        case "classes":
            losses = np.eye(len(names))[0] * old["loss_sum"]
            return kinds.ClassTotals.of_confusion(names, old["confusion"], losses)
        case "regression":
            errors = 100 * old["sums"][:, -1].mean()
            mape = ratios.of_sums(errors, old["samples"], old.get("mape_squares", 0))
            return kinds.RegressionTotals(names, old["sums"], old["loss_sum"][None], mape)
        case "reconstruction":
            images, sums, squares = (old["sums"][:, columns] for columns in ([0], [1, 3], [2, 4]))
            # No image had a score for its soft tissue.
            scores = np.pad(ratios.of_sums(sums, images, squares), [(0, 0), (0, 1), (0, 0)])
            squares = np.pad(squares, [(0, 0), (0, 1)])
            return kinds.ReconstructionTotals(scores, squares, old["sums"][:, 5])
        case "detection":
            return kinds.DetectionTotals(
                volumes=ratios.of_shares(0, old["volumes"]),
                masses=ratios.of_shares(0, old["masses"]),
                hits=old["hits"],
                false=old["false"],
                weights=bins.as_one_patient(old["hits"] + old["false"]),
                ranked=np.array([old["volumes_with_masses"], *old["false_with_masses"]]),
                matches=ratios.of_sums(old["match_square_mm"], old["matches"], 0),
            )
    scores = ratios.of_sums(old["sums"], old["samples"], old["squares"])
    return kinds.MeanTotals(names, (), (), scores, ratios.of_shares(0, old["samples"]))
