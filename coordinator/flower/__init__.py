"""All that the coordinator knows of Flower's internals, which change with each minor release."""
