"""Each site trains a model alone, and with its consent the others try it.

This comes after the job's own test, and a site that is away or declines only leaves a gap.
"""

from coordinator.aggregates import LocalModels
from coordinator.evaluation import ask_for_totals, pooled_result
from coordinator.parts import Parts
from coordinator.store.results import Results
from coordinator.store.schema import RoundRow
from coordinator.team import Team
from fedmore.messages import EvaluateLocal, TrainAlone
from fedmore.status import OWN, local_model


class CrossSite:
    def __init__(self, parts: Parts, team: Team, job: str) -> None:
        self._spool = parts.spool
        self._team = team
        self._results = Results(parts.home.database, job)
        self._models = LocalModels(parts.home.folder, job)

    def run(self, last: RoundRow) -> None:
        if OWN not in (tried := {result.model for result in self._results.all()}):
            self._train_alone(last)
        for author, identity in self._models.identities().items():
            if local_model(author) not in tried:
                self._try_elsewhere(author, identity)

    def _train_alone(self, last: RoundRow) -> None:
        team = self._team
        sites = [site for site, ready in team.muster(to_train=False).items() if ready.count]
        instructions = {s: team.instruct(TrainAlone, next_round=last.number + 1) for s in sites}
        tickets = {site: instruction.ticket for site, instruction in instructions.items()}
        with self._spool.expecting(tickets, last.word_count):
            doing, rounds = "training each site's own model", team.settings.rounds
            answers = ask_for_totals(team, doing, instructions, needed=0, rounds=rounds)
            shared = (site for site in answers if self._spool.word_count(tickets[site]))
            self._models.replace_all({site: self._spool.path(tickets[site]) for site in shared})
        trainers = set(team.members()) - team.only_evaluating()
        self._results.add(pooled_result(team, OWN, answers, trainers))
        team.forget_refusals()

    def _try_elsewhere(self, author: str, identity: str) -> None:
        team = self._team
        sites = team.muster(to_train=False)
        instructions = {
            s: team.instruct(EvaluateLocal, author=author, identity=identity) for s in sites
        }
        answers = ask_for_totals(team, f"trying the model of {author}", instructions, needed=0)
        self._results.add(pooled_result(team, local_model(author), answers, team.members()))
        team.forget_refusals()
