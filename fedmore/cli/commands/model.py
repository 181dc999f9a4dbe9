from pathlib import Path
from typing import Annotated

import typer

from fedmore.cli.options import Csv, Json, group
from fedmore.cli.output import note

app = group("Look into an exported model.")

_BRIEF = 7


@app.command()
def ratios(
    model: Annotated[Path, typer.Argument(help="Of risk or survival, from 'site export'.")],
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Print odds or hazard ratios, or for a numeric outcome differences, with 95% intervals."""
    from fedmore.cli.predictions import say_predictions
    from site_agent.storage.models import ModelFile
    from tasks.registry import load_task

    file = ModelFile.read(model)
    rows = load_task(file.provenance.settings).ratios(file.weights)
    brief = [dict(list(row.items())[:_BRIEF]) for row in rows]
    say_predictions(rows if as_json or as_csv else brief, as_json, as_csv)
    if file.provenance.synthetic:
        note("This model was trained on synthetic data.")
    if ridge := float(file.weights["ridge"]):
        note(
            f"A ridge penalty of {ridge:.3g} draws these towards no effect. For none, set ridge=0."
        )
    if any(row["coefficient"] is None for row in rows):
        note("A row is empty where the data cannot tell its effect from that of other columns.")
