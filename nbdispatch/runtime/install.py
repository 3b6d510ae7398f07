"""All that the C hooks are given: their callbacks, the reasons and the costs."""

import math
import os
import sys
import warnings
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from nbdispatch import costs, reasons
from nbdispatch.backends import flags
from nbdispatch.runtime import frames, numpy_state, spellings
from nbdispatch.runtime.device import harmless
from nbdispatch.runtime.labels import operands
from nbdispatch.runtime.native import hooks
from nbdispatch.runtime.policy import pins
from nbdispatch.runtime.unbound import UNBOUND


def install(scope: ContextVar[Any], recording: ContextVar[Any]) -> None:
    """`scope` has the dispatcher of this thread or task, and `recording` its recorder."""
    shared = {
        **numpy_state.reuse_of_temporaries(),
        "spellings": spellings.by_callee,
        "adopt": spellings.adopt,
        "atoms": harmless.INERT,
        "bind": spellings.bind,
        "getitem": spellings.getitem,
        "setitem": spellings.setitem,
        "own_types": spellings.own_types,
        "matmul": np.matmul,
        "array": np.array,
        "asarray": np.asarray,
        "dot": np.dot if numpy_state.dot_is_matmul() else None,
        "check_errstate": numpy_state.check_errstate,
        "errstate": numpy_state.ERRSTATE,
        "holder": flags.holder,
        "hold_warning": hooks.hold_warning,
        "scope": scope,
        "recording": recording,
        "pins": pins.by_op,
        "partial": partial,
        "warnings": warnings,
        "Refusal": reasons.Refusal,
        "raising_errstate": numpy_state.raising_errstate,
        "consumers": frames.CONSUMERS,
        "leave_to_sum": frames.leave_to_sum,
        "items_name": frames.ITEMS,
        "position_name": frames.POSITION,
        "unbound": UNBOUND,
        "support_for": operands.support_for,
        "unwrap": operands.unwrap,
        "call_method": operands.call_method,
        "getswitchinterval": sys.getswitchinterval,
        "setswitchinterval": sys.setswitchinterval,
        "packages": "-packages" + os.sep,
        "len": len,
        "math": math,
        "roll": np.roll,
        "vectorize": np.vectorize,
        "silence": numpy_state.silent_errstate(),
        "do_nothing": lambda: None,
    }
    hooks.install(shared, vars(reasons), vars(costs))
