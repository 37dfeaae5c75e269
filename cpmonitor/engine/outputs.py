"""The output columns, declared once for the engine, the encoders and the client."""

import math
from typing import Any, NamedTuple

STATUSES = ("ok", "warming", "invalid")
OK, WARMING, INVALID = range(3)


class Output(NamedTuple):
    packed_type: str  # in a C struct
    unknown: Any  # where no decision came in time; for a valid event, also what JSON's null stands for
    null_if_invalid: bool = False


OUTPUTS = {
    "id": Output("int64", None),
    "status": Output("uint8", None),
    "leaf": Output("int32", -1),
    "drift": Output("bool", False),
    "p_value": Output("float64", math.nan, null_if_invalid=True),
    "flag": Output("bool", False),
    "significance": Output("float64", -math.inf, null_if_invalid=True),
    "set": Output("bool", None),  # one for each class
    "set_size": Output("int32", 0, null_if_invalid=True),
    "lower": Output("float64", -math.inf, null_if_invalid=True),
    "upper": Output("float64", math.inf, null_if_invalid=True),
    "accept": Output("bool", False),
    "paths": Output("uint64", 0),
}
OF_EVERY_EVENT = ("id", "status", "leaf", "drift")
OF_A_TRIGGER = ("accept", "paths")
