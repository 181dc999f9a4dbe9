"""Child processes that cannot outlive their parent, even after `kill -9`.

The parent holds the writing end of the child's standard input. However the parent ends, the system
closes that pipe, and the child exits.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

_GRACE_SECONDS = 5
_PR_SET_PDEATHSIG = 1


class Child:
    """Runs a function, named as `module:function`, with `arguments` as its command line."""

    def __init__(
        self,
        function: str,
        *arguments: str,
        output: Path | None = None,
        environment: Mapping[str, str] = {},
        keep_open: Sequence[int] = (),
    ) -> None:
        """Without a file for its `output`, it shares the parent's."""
        self._output = output
        with output.open("wb") if output else nullcontext() as file:
            self._process = subprocess.Popen(
                # -P: a tasks.py in the working folder must not stand in for our package.
                [sys.executable, "-P", "-m", "fedmore.system.child", function, *arguments],
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                pass_fds=keep_open,
                env={**os.environ, **environment},
                # Ctrl-C goes to the parent alone, which stops its children in order.
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def last_words(self) -> str:
        text = self._output.read_text(errors="replace") if self._output else ""
        lines = text.strip().splitlines()
        return lines[-1] if lines else f"It ended with status {self._process.returncode}."

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.communicate(timeout=_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def kill(self) -> None:
        """With all that it has started. One that is stuck in the kernel is not waited for."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_GRACE_SECONDS)

    def status(self) -> int | None:
        """Of a child that is about to end by itself."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(_GRACE_SECONDS)
        return None


def die_with_parent() -> None:
    """Even while it is stopped or stuck. Its parent must have started it on a thread that lasts."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def fork(works: Iterable[Callable[[], None]]) -> None:
    """Run each in a copy of this child, which need import nothing again. All end when one does."""
    watched, held = os.pipe()
    copies = []
    for work in works:
        if not (pid := os.fork()):
            os.close(held)
            _exit_after(partial(os.read, watched, 1))
            try:
                work()
            finally:
                os._exit(1)
        copies.append(pid)
    for pid in copies:
        _exit_after(partial(os.waitpid, pid, 0))


def _exit_after(wait: Callable[[], object]) -> None:
    def watch() -> None:
        wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


if __name__ == "__main__":
    _exit_after(partial(os.read, 0, 1))
    del sys.argv[0]
    resolve_name(sys.argv[0])()
