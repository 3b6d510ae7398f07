"""The C extensions. They are optional, so the package installs where there is no compiler."""

import os
import sysconfig
from pathlib import Path

import numpy
from setuptools import Extension, setup

FOR_WINDOWS = sysconfig.get_platform().startswith("win")
FLAGS = ["-std=gnu11", "-O3", "-fvisibility=hidden", "-fno-math-errno", "-ffp-contract=off", "-fwrapv"]


def extension(name: str, folder: str, *flags: str) -> Extension:
    return Extension(
        name,
        sources=["nbdispatch/platform.c", *sorted(path.as_posix() for path in Path(folder).rglob("*.c"))],
        depends=sorted(
            path.as_posix() for path in [*Path("nbdispatch").glob("*.h"), *Path(folder).rglob("*.h")]
        ),
        include_dirs=[numpy.get_include()],
        define_macros=[
            ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
            ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
            *[("MS_WIN64", "")] * FOR_WINDOWS,  # which Python's headers define only for Microsoft's compiler
        ],
        extra_compile_args=[*FLAGS, *flags],
        extra_link_args=["-static"] * FOR_WINDOWS,
        optional="CIBUILDWHEEL" not in os.environ,
    )


ENGINE = "nbdispatch.backends.fused._engine", "nbdispatch/backends/fused"
extensions = [extension(*ENGINE), extension("nbdispatch.runtime._hooks", "nbdispatch/runtime/hooks")]
if FOR_WINDOWS:  # whose stack GCC does not align for wide vectors
    wide = "-mavx2", "-Wa,-muse-unaligned-vector-move", "-DINIT_ENGINE=PyInit__engine_avx2"
    extensions.append(extension(f"{ENGINE[0]}_avx2", ENGINE[1], *wide))

setup(ext_modules=extensions, options={"build_ext": {"compiler": "mingw32"}} if FOR_WINDOWS else {})
