from pathlib import Path
from typing import Annotated

import typer

from fedmore.cli.options import group
from fedmore.cli.output import note, say

app = group("Make the federation's shared key.")


@app.command()
def new(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("federation.key"),
) -> None:
    """Make a shared key, and print its file's passphrase. Run this at a site."""
    from fedmore.more.key import SharedKey
    from site_agent.seal.keyfile import KeyFile, new_passphrase

    key, passphrase = SharedKey.generate(), new_passphrase()
    KeyFile.lock(key, passphrase).write(file)
    note(
        f"Wrote the shared key {key.fingerprint} to {file}.\n"
        "Send the file to the other sites, and never to the coordinator or an operator.\n"
        "Tell them its passphrase by another channel. It is shown only this once:"
    )
    say(passphrase)
