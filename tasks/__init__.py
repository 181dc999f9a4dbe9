"""What is learned: for each task its data, model, loss and metrics, in plain PyTorch."""
