"""The entry point of the command line. It imports nothing that a module of the user's could hide."""

import os
import sys


def _is_standard(entry: str) -> bool:
    library = os.path.dirname(os.__file__)
    return entry in (library, os.path.join(library, "lib-dynload"))


def main() -> int:
    path = sys.path[0 if sys.flags.safe_path else 1 :]
    sys.path[:] = sorted(path, key=_is_standard, reverse=True)
    from nbdispatch.api.imports import Imports

    imports = Imports()
    from nbdispatch import command

    return command.main(imports, path)


if __name__ == "__main__":
    sys.exit(main())
