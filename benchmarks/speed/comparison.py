"""One measurement of pairloom and a peer."""

from dataclasses import dataclass, field

from pipeline.storage.files import Json


@dataclass(frozen=True)
class Comparison:
    """One case of a row. The field names are keys of results.json."""

    case: str
    unit: str
    ours: float
    peer: float
    goal: float
    ours_mib: int | None = None
    peer_mib: int | None = None
    share_of_peak: tuple[float, float] | None = None  # ours, then the peer's
    counts: bool = True  # whether it counts toward its row's ratio, which is the minimum
    details: Json = field(default_factory=dict)

    @property
    def ratio(self) -> float:
        """The speedup of pairloom over the peer."""
        return round(self.peer / self.ours if self.unit == "s" else self.ours / self.peer, 2)
