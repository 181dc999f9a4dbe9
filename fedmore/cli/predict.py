from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedmore.cli.options import Csv, Json
from fedmore.cli.output import note, note_skipped
from fedmore.cli.rows import say_rows
from fedmore.errors import FedmoreError


class Format(StrEnum):
    DICOM = "dicom"
    NIFTI = "nifti"


def predict(
    model: Annotated[Path, typer.Argument(help="From 'simulate' or 'site export'.")],
    paths: Annotated[list[Path], typer.Argument(help="Files, or folders of them.")],
    out: Annotated[
        Path | None,
        typer.Option(help="For ct and dbt: the folder for files. Left out, 'predictions'."),
    ] = None,
    image_format: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="For ct. Left out, the input's."),
    ] = None,
    as_json: Json = False,
    as_csv: Csv = False,
) -> None:
    """Apply an exported model to new data."""
    from site_agent.model_file import ModelFile
    from site_agent.predict import predict as apply_model
    from tasks.base import Output
    from tasks.catalogue import Skipped, Unusable
    from tasks.registry import load_task

    model_file = ModelFile.read(model)
    output = Output(out or Output.folder, image_format) if out or image_format else None
    results = apply_model(model_file, paths, output)
    rows = [row for row in results if not isinstance(row, Skipped)]
    note_skipped([row for row in results if type(row) is Skipped])
    if model_file.provenance.synthetic:
        note("This model was trained on synthetic data.")
    unusable = [row.reason for row in results if isinstance(row, Unusable)]
    if rows or not unusable:
        say_rows(rows, as_json, as_csv, load_task(model_file.provenance.settings).brief_columns)
    if unusable:
        raise FedmoreError("\n".join(unusable))
