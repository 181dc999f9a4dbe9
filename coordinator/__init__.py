"""The coordinator: it runs rounds and adds sealed updates. It has no key, and no torch."""

import fedmore  # noqa: F401 - switches Flower's outside calls off before Flower is imported
