"""What the simulated card is, and what has happened on it. Tests may read and set `card`."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Card:
    """The one simulated card. The counters are keyed by the operation and the line that asked for it."""

    bf16: bool = True
    capturing: object = None  # the graph that is being captured
    replays: int = 0
    waits: Counter = field(default_factory=Counter)  # the host waited for the device
    doubles: Counter = field(default_factory=Counter)  # float64 results, which Apple's MPS refuses
    product_dtypes: set = field(default_factory=set)  # of the matrix products


card = Card()
