from pathlib import Path
from typing import Annotated

import typer

from fedmore.cli.options import group
from fedmore.cli.output import say

app = group("Check the audit log of a site or a coordinator.")


@app.command()
def verify(
    folder: Annotated[Path, typer.Argument(help="A site's or a coordinator's folder.")],
    head: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="A head noted earlier, which the log must still hold."),
    ] = None,
) -> None:
    """Check that no entry has been changed, removed or moved."""
    from fedmore import audit

    folder = folder.parent if folder.name == audit.AUDIT_FILE else folder
    verified = audit.verify(folder, head and head.strip().lower())
    say(f"The log is intact, up to entry {verified.entries:,}. Head: {verified.head}")
