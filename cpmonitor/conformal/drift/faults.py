"""What a watch's fault is, and how large, from its means before and since."""

import math

from cpmonitor.conformal.drift.means import COARSE, JITTER, LEVEL, SPIKES, SQUARE, STRIDE
from cpmonitor.conformal.drift.watch import STUCK, Watch

_PLAIN = 0.1  # nats for each score: a change of level or spread that no rare tail explains
_TINY = 1e-300


def fault_of(watch: Watch, earlier: tuple[str, float] | None = None) -> tuple[str, float]:
    """A kind and a size, as in `bets.Change`. `earlier` is what was thought before; means hardly show a rare tail."""
    if watch.aspect == STUCK:
        return "stuck", watch.blocks.last_score
    if earlier and not watch.before.blocks:
        return earlier
    usual = watch.before.past(max(watch.scale, COARSE))
    now = (watch.since / watch.age if watch.age >= STRIDE else watch.first).tolist()
    deviation = math.sqrt(usual[SQUARE])
    shift = (now[LEVEL] - usual[LEVEL]) / deviation if deviation else math.copysign(math.inf, now[LEVEL] - usual[LEVEL])
    ratio = min((now[JITTER] + _TINY) / (usual[JITTER] + _TINY), 1e9)
    of_shift = min(abs(shift), 1e9) ** 2 / 2
    of_ratio = (ratio**2 - 1) / 2 - math.log(ratio + _TINY)
    if earlier and earlier[0].endswith("tail") and (max(of_shift, of_ratio) < _PLAIN or watch.aspect == SPIKES):
        return earlier
    if watch.aspect == SPIKES and earlier is None:
        return "upper tail", max(now[SPIKES] - usual[SPIKES], 0.0)
    if of_shift >= of_ratio or not deviation:
        return "up" if shift > 0 else "down", min(abs(shift), 1e9)
    return "wider" if ratio > 1 else "narrower", ratio
