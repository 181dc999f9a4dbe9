from pathlib import Path
from typing import Annotated, Any

import typer

from fedmore.cli.options import SITE_FOLDER, Csv, Json, SiteFolder, group, require_new_picture
from fedmore.cli.output import note, say
from fedmore.errors import FedmoreError
from fedmore.system.files import require_new_file

app = group("Compare CT reconstructions, at a site.")
study = group("Run a blinded reader study.")
app.add_typer(study, name="study")

Data = Annotated[Path, typer.Option(help="The site's CT data, whose test slices are shown.")]
Models = Annotated[list[Path], typer.Argument(help="Exported models, of one geometry and dose.")]
StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's file.")]


@app.command()
def compare(
    models: Models,
    data: Data,
    slices: Annotated[int, typer.Option(min=1, max=20)] = 3,
    out: Annotated[Path, typer.Option(help="A new PNG, SVG or PDF.")] = Path("comparison.png"),
    folder: SiteFolder = SITE_FOLDER,
) -> None:
    """Draw test slices as FBP, TV and each model reconstruct them."""
    require_new_picture(out)
    from fedmore.cli.predictions import open_model
    from tasks.ct.comparison import draw_comparison, reconstruct_by_each

    trained = [open_model(model, folder) for model in models]
    draw_comparison(reconstruct_by_each(trained, data, slices)).savefig(out, dpi=150)
    say(f"Wrote {out}. It shows patients' slices, so keep it at the site.")


@study.command()
def new(
    file: StudyFile,
    models: Models,
    data: Data,
    slices: Annotated[int, typer.Option(min=1, max=500)] = 10,
    folder: SiteFolder = SITE_FOLDER,
) -> None:
    """Reconstruct test slices by FBP, TV and each model, for readers to score."""
    require_new_file(file)
    from fedmore.cli.predictions import open_model
    from tasks.ct.comparison import reconstruct_by_each
    from tasks.ct.study.store import Study

    trained = [open_model(model, folder) for model in models]
    images = reconstruct_by_each(trained, data, slices)
    Study.create(file, {name: 1000 * (stack[:, 0].numpy() - 1) for name, stack in images.items()})
    total = sum(map(len, images.values()))
    say(f"Wrote {total} images to {file}. Next: 'fedmore ct study serve {file}'.")


@study.command()
def serve(
    file: StudyFile,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 for any free one.")] = 9482,
) -> None:
    """Serve the readers' page on loopback, and print its link."""
    from tasks.ct.study import server
    from tasks.ct.study.store import Study

    def announce(link: str) -> None:
        note("Open this link on this machine. It is good until the server stops.")
        say(link)

    server.serve(Study(file), port, announce)


@study.command()
def summary(file: StudyFile, as_json: Json = False, as_csv: Csv = False) -> None:
    """Show mean scores by reader and method. This unblinds, so keep it from the readers."""
    from tasks.ct.study.store import Study

    _say_rows(Study(file).summary(), as_json, as_csv)


@study.command()
def scores(file: StudyFile, as_json: Json = False, as_csv: Csv = False) -> None:
    """Show every score, with its reader, slice and method. This unblinds too."""
    from tasks.ct.study.store import Study

    _say_rows(Study(file).scores(), as_json, as_csv)


def _say_rows(rows: list[dict[str, Any]], as_json: bool, as_csv: bool) -> None:
    from fedmore.cli.predictions import say_predictions

    if not rows:
        raise FedmoreError("Nobody has scored a slice yet.", "See 'fedmore ct study serve'.")
    say_predictions(rows, as_json, as_csv)
