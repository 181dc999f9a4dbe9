from fedmore.protocol.settings import Rounds
from tasks.settings import BatchSize, LayeredSettings, LearningRate, LocalEpochs


class WbcSettings(LayeredSettings):
    scores = ("mean_mape", "loss")
    oldest_version = 1

    task_version: int = 2
    rounds: Rounds = 40
    local_epochs: LocalEpochs = 10
    batch_size: BatchSize = 32
    learning_rate: LearningRate = 1.5e-2
