"""From LLVM's text to machine code, by llvmlite."""

import weakref
from collections.abc import Sequence
from functools import cache
from types import FunctionType
from typing import Any

from nbdispatch.compiler.snapshots import words_of
from nbdispatch.compiler.translation import Translation
from nbdispatch.compiler.types import FACTS
from nbdispatch.runtime.native import hooks

_FORMS_OF_DEFINITIONS = {FACTS[form] for form in ("FUNCTION", "INSTANCE", "CONSTANT")}


@cache
def llvm() -> Any:
    """Raises ImportError or OSError where it is missing, or may not make code."""
    import llvmlite.binding as binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.check_jit_execution()
    return binding


@cache
def _processor() -> dict[str, str]:
    return {"cpu": llvm().get_host_cpu_name(), "features": llvm().get_host_cpu_features().flatten()}


def _lineage(kind: type) -> list[str]:
    return [f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__]


def _free(engine: Any, context: Any) -> None:
    engine.close()
    context.close()


class CompiledLoop(hooks.MachineCode):
    """It holds none of the user's data. Its code is freed with it."""

    def __init__(self, translation: Translation) -> None:
        self._module, self._kernels = translation.module(), list(translation.kernels.values())
        self.size, self.watched = translation.words, translation.watched
        self.limit = translation.limit
        self.gain = translation.plain_cost / (translation.compiled_cost + translation.plain_cost / 100)
        """A guess at how many times faster it is."""
        self.position, self.result = translation.position.word, translation.result.word
        self.inputs, self.outputs = tuple(translation.inputs), tuple(translation.outputs)
        self.owned, self.exits = tuple(translation.owned), translation.exits
        words = {id(each.snapshot): each.snapshot for each in self.exits}
        saved = {key: words_of(snapshot) for key, snapshot in words.items()}
        self.saved = tuple(saved[id(each.snapshot)] for each in self.exits)
        self.layouts, self.alive, self.lines = (
            list(translation.layouts.values()),
            translation.alive,
            translation.lines,
        )
        self.resumes: dict[Any, Any] = {}
        """The functions that finish a turn, which are made when they are first needed."""
        self.instructions = self._module.count("\n")
        self.seconds = 0.0
        """That making it has taken."""

    def link(self) -> None:
        binding = llvm()
        context = binding.create_context()
        module = binding.parse_assembly(self._module, context)
        module.verify()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            **_processor(), opt=1, jit=True
        )
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        self.address = engine.get_function_address("loop")
        for n, operations in enumerate(self._kernels):
            for operation in operations:
                operation.loop = engine.get_function_address(f"kernel{n}")
        self._module = ""
        weakref.finalize(self, _free, engine, context).atexit = False

    def mend(self, layouts: Sequence[hooks.Layout], found: Any) -> bool:
        """Take a function or a class that has only been defined again for the one that the code was made for.

        All that the code assumes of a class is checked on entry."""
        for layout in (layout for layout in layouts if layout.form in _FORMS_OF_DEFINITIONS):
            old = layout.type
            if layout.form == FACTS["FUNCTION"]:
                new = getattr(found, "__code__", None) if type(found) is FunctionType else None
                is_same = new == old
            else:
                new = found if layout.form == FACTS["CONSTANT"] else type(found)
                is_same = type(new) is type and type(old) is type and _lineage(new) == _lineage(old)
            if is_same and all(each.type is not new for each in self.layouts):
                for each in self.layouts:
                    each.type = new if each.type is old else each.type
                return True
        return False
