"""What the coordinator and the site agent share, and the commands that run them.

Read `protocol/messages.py` first.
"""

import os

__version__ = "0.2.0"

# Flower and MLflow read these when they are imported, and call outside hosts without them.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
os.environ["FLWR_DISABLE_UPDATE_CHECK"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Otherwise gRPC prints its own remarks among ours.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
# On a GPU, PyTorch would compile some operations at first use, and a site has no compiler.
os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
