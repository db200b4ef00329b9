"""The loss of a Q agent, from top to bottom."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_rl.agents.q.mixers import Mixer
from lit_rl.agents.q.targets import Bins, TargetRule
from lit_rl.agents.q.terms import Scored, Term
from lit_rl.agents.q.values import Critic, Values
from lit_rl.networks.heads import MeanHead, Returns
from lit_rl.networks.readouts import Prediction
from lit_rl.spaces.codecs import Codec
from lit_rl.training.bellman import note_fit
from lit_rl.training.encoding import EncodedSteps, of_first_steps, sequence_errors
from lit_rl.types.protocols import Loss


@dataclass(frozen=True)
class QLoss:
    critic: Critic
    codec: Codec
    values: Values
    rule: TargetRule
    mixer: Mixer
    terms: Sequence[Term]
    max_error_share: float  # in a sequence's priority

    def __call__(self, steps: EncodedSteps) -> Loss:
        head, ensemble, mixer = self.values.head, self.values.ensemble, self.mixer
        features, bins = steps.features.online(), self.bins(steps)
        everything = self.critic(features, bins.legal, bins.taken, learning=True)
        own, *layout = everything.pick(bins.taken)
        with torch.no_grad():
            target = self._in_network_units(self.rule(steps, bins))
        predicted = Prediction(mixer.values(own, steps), *layout)
        losses, weight = head.loss(predicted, target), None if steps.weight is None else mixer.shared(steps.weight)
        note_fit(head, ensemble, predicted, target, weight)
        added: dict[str, Tensor] = {}
        for term in self.terms:
            returns = head.returns(everything)
            added |= term(Scored(features, returns, bins.taken, bins.legal, steps.weight, steps.demonstrated, ensemble))
        total = sum(added.values(), ensemble.batch_loss(losses, weight))
        with torch.no_grad():
            errors = None if weight is None else ensemble.per_row(head.error(predicted, target, losses))
            errors, stats = self._report(predicted, target, errors, steps.real)
        return Loss(total, errors, stats | {name: term.detach() for name, term in added.items()})

    def bins(self, steps: EncodedSteps) -> Bins:
        codec = self.codec
        return Bins(codec.encode(steps.action), codec.legal(steps.mask), codec.legal(steps.next_mask))

    def _in_network_units(self, target: Returns) -> Returns:
        if not self.values.scale.rescales:
            return target
        if isinstance(self.values.head, MeanHead):  # it learns the rescaled mean, not the mean of rescaled atoms
            target = Returns(target.mean().unsqueeze(-1))
        return Returns(self.values.scale.to_network(target.atoms), target.weights)

    def _report(
        self, predicted: Prediction, target: Returns, errors: Tensor | None, real: Tensor | None
    ) -> tuple[Tensor | None, dict[str, Tensor]]:
        """An error for each transition or sequence, and the statistics to log."""
        values = self.values
        q, stats = values.returns(predicted).mean().detach(), values.head.stats(predicted, target)
        if "target" in stats:
            stats["target"] = values.scale.from_network(stats["target"])
        if real is None or errors is None:
            return errors, {"q": q, **stats}
        real = self.mixer.shared(real)
        stats = {name: of_first_steps(stat, real) for name, stat in {"q": q, **stats}.items()}
        return sequence_errors(errors, real, self.max_error_share), stats
