"""Whether two releases can work together."""

import fedmore
from fedmore.errors import FedmoreError
from fedmore.messages import PROTOCOL
from fedmore.rpc import federation_pb2 as pb


def require_compatible(other: pb.Greeting | pb.Welcome, who: str) -> None:
    if other.protocol != PROTOCOL:
        raise FedmoreError(
            f"{who} runs fedmore {other.version:.20} (protocol {other.protocol}), which cannot "
            f"work with {fedmore.__version__} (protocol {PROTOCOL}).",
            "Install the coordinator's release everywhere.",
        )
