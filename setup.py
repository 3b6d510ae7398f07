"""The two C extensions. Both are optional, so the package installs where there is no compiler."""

from pathlib import Path

import numpy
from setuptools import Extension, setup


def extension(name: str, folder: str) -> Extension:
    return Extension(
        name,
        sources=sorted(path.as_posix() for path in Path(folder).rglob("*.c")),
        depends=["nbdispatch/native.h", *sorted(path.as_posix() for path in Path(folder).rglob("*.h"))],
        include_dirs=[numpy.get_include()],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
        ],
        extra_compile_args=[
            "-std=gnu11",
            "-O3",
            "-fvisibility=hidden",
            "-fno-math-errno",
            "-ffp-contract=off",
        ],
        optional=True,
    )


setup(
    ext_modules=[
        extension("nbdispatch.backends.fused._engine", "nbdispatch/backends/fused"),
        extension("nbdispatch.runtime._hooks", "nbdispatch/runtime/hooks"),
    ]
)
