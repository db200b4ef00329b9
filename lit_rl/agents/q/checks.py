"""The combinations of a Q agent's parts that have no meaning."""

from lit_rl.agents.q.terms import Imitation
from lit_rl.errors import ConfigError
from lit_rl.networks.ensembles import Ensemble
from lit_rl.networks.heads import CategoricalHead, MeanHead, QuantileHead, ReturnHead


def check_combination(
    head: ReturnHead,
    ensemble: Ensemble,
    imitation: Imitation | None,
    *,
    zooms: bool,
    plans: bool,
    cvar: bool,
    munchausen: bool,
    constraint: bool,
    vdn: bool,
    mixer: bool,
) -> None:
    refusals = {
        "cvar needs a return distribution. Use QRDQN, C51, IQN, FQF or one of their heads.": (
            cvar and isinstance(head, MeanHead)
        ),
        "munchausen needs a softmax over whole actions, which coarse-to-fine never scores.": munchausen and zooms,
        "Action sequences need codec=CoarseToFine. Use CQNAS.": plans and not zooms,
        "vdn adds the players' values, which needs a MeanHead or a QuantileHead with its fixed fractions.": (
            vdn and type(head) not in (MeanHead, QuantileHead)
        ),
        "vdn adds one greedy value for each player, so it takes no ensemble and no munchausen.": (
            vdn and (munchausen or ensemble.members > 1)
        ),
        "A team's values are either added (vdn) or mixed (QMIX). Drop one.": vdn and mixer,
        "QMIX mixes one expected value for each player, so it needs a MeanHead, no ensemble and no munchausen.": (
            mixer and (type(head) is not MeanHead or munchausen or ensemble.members > 1)
        ),
        "imitation.dominance_weight compares distributions on one support, so it needs a CategoricalHead.": (
            imitation is not None and imitation.dominance_weight and not isinstance(head, CategoricalHead)
        ),
        "constraint picks among the bins of one level, so it takes no coarse-to-fine codec. Use conservative.": (
            constraint and zooms
        ),
        "constraint limits the greedy choice, which munchausen never makes. Use conservative.": (
            constraint and munchausen
        ),
    }
    for reason, applies in refusals.items():
        if applies:
            raise ConfigError(reason)
