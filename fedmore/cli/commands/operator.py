from fedmore.cli.options import OPERATOR_FOLDER, InvitationFile, OperatorFolder, Proxy, group
from fedmore.cli.output import say

app = group("Join a federation as an operator, who runs jobs.")


@app.command()
def init(
    invitation: InvitationFile, proxy: Proxy = "", folder: OperatorFolder = OPERATOR_FOLDER
) -> None:
    """Make a private key on this machine, and have the coordinator certify it."""
    from fedmore.identity import Invitation
    from fedmore.operator import init_operator

    offer = Invitation.read(invitation)
    init_operator(folder, offer, proxy)
    say(f"Joined {offer.coordinator} as the operator {offer.name}. Next: 'fedmore job list'.")
