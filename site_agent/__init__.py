"""A hospital's agent, which holds the data and the shared key. Read `agent.py` first."""

import fedmore  # noqa: F401 - switches Flower's outside calls off before Flower is imported
