"""The combinations of a Q agent's parts that have no meaning."""

from typing import Any

from lit_rl.core.errors import ConfigError
from lit_rl.networks.heads import CategoricalHead, MeanHead, QuantileHead


def check_combination(agent: Any, zooms: bool) -> None:
    head, munchausen = agent.head, agent.munchausen is not None
    refusals = {
        "cvar needs a return distribution. Use QRDQN, C51, IQN, FQF or one of their heads.": (
            agent.cvar is not None and isinstance(head, MeanHead)
        ),
        "munchausen needs a softmax over whole actions, which coarse-to-fine never scores.": munchausen and zooms,
        "Action sequences need codec=CoarseToFine. Use CQNAS.": agent.action_sequence is not None and not zooms,
        "vdn adds the players' values, which needs a MeanHead or a QuantileHead with its fixed fractions.": (
            agent.vdn and type(head) not in (MeanHead, QuantileHead)
        ),
        "vdn adds one greedy value for each player, so it takes no ensemble and no munchausen.": (
            agent.vdn and (munchausen or agent.ensemble.members > 1)
        ),
        "imitation.dominance_weight compares distributions on one support, so it needs a CategoricalHead.": (
            agent.imitation is not None and agent.imitation.dominance_weight and not isinstance(head, CategoricalHead)
        ),
        "constraint picks among the bins of one level, so it takes no coarse-to-fine codec. Use conservative.": (
            agent.constraint is not None and zooms
        ),
        "constraint limits the greedy choice, which munchausen never makes. Use conservative.": (
            agent.constraint is not None and munchausen
        ),
    }
    for reason, applies in refusals.items():
        if applies:
            raise ConfigError(reason)
