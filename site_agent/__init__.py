"""The site agent: it holds the shared key and the data, and trains on MORE ciphertext."""

import fedmore  # noqa: F401 - switches Flower's outside calls off before Flower is imported
