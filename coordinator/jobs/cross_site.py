"""Cross-site evaluation, which follows a training's own test."""

from coordinator.home import CoordinatorHome
from coordinator.rounds.evaluation import ask_for_totals, pooled_result
from coordinator.rounds.participants import Participants
from coordinator.rounds.sums import Sums
from coordinator.store.aggregates import LocalModels
from coordinator.store.history import History
from coordinator.store.results import Results
from coordinator.store.schema import RoundRow
from coordinator.store.uploads import Uploads
from fedmore.protocol.messages import EvaluateLocal, TrainAlone
from fedmore.protocol.status import OWN, local_model


class CrossSite:
    """Each site trains a model alone, and with its consent the others try it.

    This comes after the job's own test, and a site that is away or declines only leaves a gap.
    """

    def __init__(
        self,
        job: str,
        participants: Participants,
        home: CoordinatorHome,
        uploads: Uploads,
        sums: Sums,
    ) -> None:
        self._uploads = uploads
        self._sums = sums
        self._participants = participants
        self._results = Results(home.database, job)
        # Round 0 holds the whole model, as a site's own does.
        self._most_words = max(row.word_count for row in History(home.database, job).needed())
        self._models = LocalModels(home.folder, job)

    def run(self, last: RoundRow) -> None:
        if OWN not in (tried := {result.model for result in self._results.all()}):
            self._train_alone(last)
        for author, name in self._models.identities().items():
            if local_model(author) not in tried:
                self._try_elsewhere(author, name)

    def _train_alone(self, last: RoundRow) -> None:
        participants = self._participants
        sites = [
            site
            for site, ready in participants.wait_for_quorum(to_train=False).items()
            if ready.trains
        ]
        instructions = {
            s: participants.instruct(TrainAlone, next_round=last.number + 1) for s in sites
        }
        tokens = {site: instruction.token for site, instruction in instructions.items()}
        with self._uploads.expecting(tokens, self._most_words):
            doing, rounds = "training each site's own model", participants.settings.rounds
            totals = ask_for_totals(participants, self._sums, doing, instructions, 0, rounds)
            shared = {s: tokens[s] for s in totals.answers if self._uploads.receipt(tokens[s])}
            self._models.replace_all(self._uploads, shared)
        trainers = set(participants.members()) - participants.only_evaluating()
        self._results.add(pooled_result(participants, OWN, totals, trainers))
        participants.forget_refusals()

    def _try_elsewhere(self, author: str, name: str) -> None:
        participants = self._participants
        sites = participants.wait_for_quorum(to_train=False)
        instructions = {
            s: participants.instruct(EvaluateLocal, author=author, identity=name) for s in sites
        }
        totals = ask_for_totals(
            participants, self._sums, f"trying the model of {author}", instructions, needed=0
        )
        self._results.add(
            pooled_result(participants, local_model(author), totals, participants.members())
        )
        participants.forget_refusals()
