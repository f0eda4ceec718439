"""Which ops were compiled, and which run in PyTorch and why."""

import copy
import logging
import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

log = logging.getLogger("fusewire")


@dataclass
class Report:
    """Counts ops as they are after decomposition, once for each graph that holds them."""

    fusions: int = 0
    compiled: Counter[str] = field(default_factory=Counter)
    fallbacks: Counter[tuple[str, str]] = field(default_factory=Counter)  # by op and reason
    views: Counter[str] = field(default_factory=Counter)  # that PyTorch takes, computing nothing
    eager_calls: Counter[str] = field(
        default_factory=Counter
    )  # of whole graphs or pieces, by reason

    def share(self, ignoring: Iterable[str] = ()) -> float:
        """The compiled share of the ops that compute, less those named by these words."""
        words = list(ignoring)
        others = sum(
            count for (op, _), count in self.fallbacks.items() if not any(w in op for w in words)
        )
        return self.compiled.total() / (self.compiled.total() + others) if others else 1.0

    def __str__(self) -> str:
        lines = [
            f"{self.compiled.total()} ops compiled into {self.fusions} fusions, and "
            f"{self.fallbacks.total()} left to PyTorch, beside {self.views.total()} views"
        ]
        lines += [f"  {count} x {op}: {why}" for (op, why), count in self.fallbacks.most_common()]
        lines += [f"  {count} eager calls: {why}" for why, count in self.eager_calls.most_common()]
        return "\n".join(lines)


_total = Report()
_lock = threading.Lock()


def add_to_report(part: Report) -> None:
    with _lock:
        _total.fusions += part.fusions
        _total.compiled += part.compiled
        _total.fallbacks += part.fallbacks
        _total.views += part.views
        _total.eager_calls += part.eager_calls


def report() -> Report:
    """Of all that this process has compiled since `reset_report`."""
    with _lock:
        return copy.deepcopy(_total)


def reset_report() -> None:
    with _lock:
        vars(_total).update(vars(Report()))
