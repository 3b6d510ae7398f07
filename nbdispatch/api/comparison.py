"""`--compare`: a recording's array work, timed and checked under each policy."""

import time
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np

from nbdispatch import reasons
from nbdispatch.api.programs import Recording
from nbdispatch.backends import catalogue
from nbdispatch.program.ir import NOWHERE
from nbdispatch.runtime import scopes
from nbdispatch.runtime.native import MISSING, hooks
from nbdispatch.runtime.policy.settings import Settings
from nbdispatch.runtime.recording.composites import with_implementations
from nbdispatch.runtime.recording.replay import Replay
from nbdispatch.runtime.stats import ledgers
from nbdispatch.runtime.stats.counters import uncounted
from nbdispatch.runtime.verify.agreement import difference, may_pick_either_zero

if not MISSING:
    from nbdispatch.rewrite.hooks import hook_at

_ZEROED = {"empty": "zeros", "empty_like": "zeros_like"}
"""What is left unfilled in an empty array would differ from one replay to the next."""


class Verdict(Enum):
    REFERENCE = "the reference"
    ALL_NUMPY = "NumPy's own"
    EQUAL = "agree with NumPy's"
    CLOSE = "agree to rounding, op by op"
    PARTLY = "not all compared"
    DIFFERENT = "DIFFER from NumPy's"


@dataclass
class Timing:
    seconds: float
    """The better of two replays, copies included."""
    ops: dict[str, int]
    """How many each backend ran."""
    verdict: Verdict
    detail: str = ""
    """The first difference, or what was not compared."""


@dataclass
class Comparison:
    timings: dict[str, Timing] = field(default_factory=dict)
    """By policy."""
    failures: dict[str, str] = field(default_factory=dict)
    """Why a policy was not timed."""
    left_out: list[str] = field(default_factory=list)


_VERDICTS = {
    reasons.MISMATCH: Verdict.DIFFERENT,
    reasons.NOT_VERIFIED: Verdict.PARTLY,
    reasons.VERIFIED_TO_ROUNDING: Verdict.CLOSE,
    reasons.VERIFIED: Verdict.EQUAL,
}
"""The gravest first."""


class _Replays:
    """Made and used in one policy's scope."""

    def __init__(self, recording: Recording) -> None:
        listing, self.copies = recording.program._listing, recording.copies or {}
        statements, calls = with_implementations(listing.statements, recording.composites)
        statements = [
            replace(each, op=_ZEROED[each.op]) if each.op in _ZEROED else each for each in statements
        ]
        self.replay = Replay(replace(listing, statements=statements), hook_at, calls)

    def run(self) -> tuple[float, list[Any], Counter[ledgers.Key]]:
        """Its time, the results that are alive at the end with the inputs, and what it counted."""
        inputs = {ref: copy.copy("K") for ref, copy in self.copies.items()}
        hooks.drain()
        started = time.perf_counter()
        returned = self.replay.run(inputs, checks=False)
        seconds, counted = time.perf_counter() - started, Counter[ledgers.Key]()
        for counter in hooks.drain():
            counted[counter.key] += counter.calls
        return seconds, [*returned.values(), *inputs.values()], counted

    def verified(self) -> tuple[Verdict, str]:
        """Each op is checked as it runs, since what the cell only printed or tested is gone at the end."""
        with scopes.scoped({"verify": True}):
            notes = [key for key in self.run()[2] if not key.op]
        for row, verdict in _VERDICTS.items():
            for place, note in ((key.place or NOWHERE, key.reason) for key in notes if key.reason.row is row):
                subject = f"Line {place.line} " * (note.kind is reasons.LINE_NOTE)
                return verdict, "" if note.kind is reasons.VERDICT else f"{subject}{note}"
        return Verdict.PARTLY, ""


def _timing(recording: Recording, reference: list[Any] | None) -> tuple[Timing, list[Any]]:
    replays = _Replays(recording)
    first = replays.run()[0]
    seconds, results, counted = replays.run()
    ops = Counter[str]()
    for key, calls in counted.items():
        if key.op and key.op not in ledgers.COPIES:
            ops[key.backend] += calls
    verdict, detail = Verdict.REFERENCE if reference is None else Verdict.ALL_NUMPY, ""
    if reference is not None and any(catalogue.info(backend).accelerates for backend in ops):
        verdict, detail = replays.verified()
    if reference is not None and verdict in (Verdict.EQUAL, Verdict.ALL_NUMPY):
        either_zero = may_pick_either_zero(statement.op for statement in recording.program)
        if found := difference(results, reference, exact=True, either_zero=either_zero):
            verdict, detail = Verdict.DIFFERENT, f"A result has {found}."
    return Timing(min(first, seconds), dict(ops.most_common()), verdict, detail), results


def compare(recording: Recording, policies: Iterable[str]) -> Comparison:
    """Replay a recording that kept its inputs under each policy, on copies."""
    comparison = Comparison(left_out=list(recording.program._listing.omitted))
    if recording.copies is None or not len(recording.program):
        return comparison
    reference = None
    with uncounted(), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for policy in dict.fromkeys(["numpy", *policies]):
            try:
                if why := Settings(policy).shortfall():
                    raise RuntimeError(why)
                with scopes.scoped({"policy": policy, "strict": False, "verify": False, "simulate": False}):
                    comparison.timings[policy], results = _timing(recording, reference)
            except Exception as error:
                comparison.failures[policy] = str(error)
                if reference is None:
                    break
                continue
            reference = results if reference is None else reference
            del results
    return comparison
