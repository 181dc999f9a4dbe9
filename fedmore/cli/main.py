"""The command's entry point, where every error becomes one message."""

import sys
from typing import Annotated, NoReturn

import typer

import fedmore
from fedmore.cli import (
    audit,
    coordinator,
    ct,
    data,
    job,
    key,
    operator,
    predict,
    simulate,
    site,
    wbc,
)
from fedmore.cli.options import group
from fedmore.errors import FedmoreError
from fedmore.files import is_disk_full

_SITE_EXTRA = {
    "PIL",
    "imagecodecs",
    "matplotlib",
    "nibabel",
    "numba",
    "pandas",
    "pydicom",
    "safetensors",
    "scipy",
    "torch",
}

app = group("Train medical models together, with a coordinator that sees no data, update or model.")
app.command()(simulate.simulate)
app.command()(predict.predict)
for module in (data, key, coordinator, site, operator, job, audit, ct, wbc):
    app.add_typer(module.app, name=module.__name__.rpartition(".")[2])


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fedmore {fedmore.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="fedmore")
    except FedmoreError as error:
        _fail(error.problem, error.hint)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        hint = "Free some space." if is_disk_full(error) else "Check the path and its permissions."
        _fail(f"{where}{error.strerror or error}.", hint)
    except ModuleNotFoundError as error:
        if error.name not in _SITE_EXTRA:
            raise
        _fail(
            f"This command needs {error.name}, which a coordinator's install leaves out.",
            "Install fedmore with its 'site' extra: in its source folder, pip install '.[site]'",
        )


def _fail(problem: str, hint: str) -> NoReturn:
    sys.exit(f"Error: {problem}\n{hint}".strip())
