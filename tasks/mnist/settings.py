from fedmore.protocol.settings import Rounds
from tasks.settings import BatchSize, LayeredSettings, LearningRate


class MnistSettings(LayeredSettings):
    scores = ("accuracy", "loss")

    rounds: Rounds = 16
    batch_size: BatchSize = 64
    learning_rate: LearningRate = 1e-2
