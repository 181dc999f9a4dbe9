"""The coordinator, which adds sealed updates and holds no key. Read `server.py` first."""

import fedmore  # noqa: F401 - switches Flower's outside calls off before Flower is imported
