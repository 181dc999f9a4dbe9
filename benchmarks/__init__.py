"""Speed and memory, each as a comparison within one run. docs/performance.md has the results."""
