"""For a process with hundreds of threads."""

import sys


def switch_seldom() -> None:
    """Each thread that waits for the interpreter wakes this often, which soon takes all the CPU.

    Ours hand it over at every call and query anyway.
    """
    sys.setswitchinterval(0.1)
