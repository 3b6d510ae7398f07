"""The Rules tab: what fell back and why, and the learned rules."""

import re
from functools import partial
from html import escape
from typing import Any

import ipywidgets

from nbdispatch.notebook.activity import activity
from nbdispatch.notebook.panel.parts import IMPORT, Page, button, refill
from nbdispatch.reasons import Reason
from nbdispatch.report.colours import chip
from nbdispatch.report.rows import fallbacks, ops_of, total
from nbdispatch.report.style import hint
from nbdispatch.report.units import counted, duration, shortened
from nbdispatch.runtime.policy.learned_fallbacks import LearnedRule, rules
from nbdispatch.runtime.stats import ledgers

_MOST_SHOWN = 30
_NO_FALLBACK = "Nothing has fallen back. An op that its policy's backend cannot run is listed here, with why."
_NO_RULE = "None. When a backend fails at work that NumPy can do, a rule keeps that work off it."


def _entry(head: str, reason: str) -> str:
    return f'<div class="entry">{head}{hint(shortened(reason, 400))}</div>'


def _runnable(advice: str) -> str:
    return advice + f" It needs: {IMPORT}" * bool(re.search(r"\bnd\.", advice))


def _fallbacks(groups: dict[tuple[str, Reason], list[ledgers.Row]]) -> str:
    entries = [
        _entry(
            f"<b>{escape(ops_of(group, 8))}</b> on {chip(backend)}, "
            f"{counted(total(group, 'calls'), 'call')}, {duration(total(group, 'seconds'))}",
            f"{reason}. {_runnable(reason.advice)}" if reason.advice else str(reason),
        )
        for (backend, reason), group in list(groups.items())[:_MOST_SHOWN]
    ]
    rest = hint(f"and {len(groups) - _MOST_SHOWN} more reasons") * (len(groups) > _MOST_SHOWN)
    return f'<div class="heading"><b>What fell back</b></div>{"".join(entries) or hint(_NO_FALLBACK)}{rest}'


def _remove(rule: LearnedRule) -> None:
    activity.change(repr(rule), f"the rule for {rule.op} goes", partial(rules.remove, rule))


def _removable(rule: LearnedRule) -> Any:
    work = escape(shortened(f"{rule.op}({', '.join(rule.dtypes)})", 200))
    text = ipywidgets.HTML(_entry(f"<b>{work}</b> is kept off {chip(rule.backend)}", rule.reason))
    remove = button("Remove", partial(_remove, rule), "Give the backend another try at this work")
    return ipywidgets.HBox([text, remove]).add_class("rule")


class RulesPage(Page):
    title = "Rules"

    def __init__(self) -> None:
        super().__init__()
        self._fallbacks, self._heading, self._list = ipywidgets.HTML(), ipywidgets.HTML(), ipywidgets.VBox()
        self._listed: list[LearnedRule] | None = None
        self.widget = ipywidgets.VBox([self._fallbacks, self._heading, self._list])

    def state(self) -> Any:
        return fallbacks(ledgers.total_rows()), list(rules)

    def draw(self, state: Any) -> None:
        groups, learned = state
        self._fallbacks.value = _fallbacks(groups)
        if learned == self._listed:  # the buttons keep their focus while the counts tick
            return
        self._listed = learned
        many = f"The latest {_MOST_SHOWN} of {len(learned):,}. For all, run: {IMPORT}; nd.rules"
        remark = hint(many) * (len(learned) > _MOST_SHOWN) if learned else hint(_NO_RULE)
        self._heading.value = f'<div class="heading"><b>Learned rules</b></div>{remark}'
        refill(self._list, list(map(_removable, learned[-_MOST_SHOWN:])))
