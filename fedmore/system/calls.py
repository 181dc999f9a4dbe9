"""Method calls between a process and its own child, over a private pipe.

They are pickled, so the other end must be as trusted as this one.
"""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple


class _Call(NamedTuple):
    target: str
    method: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class Line:
    """While one end waits for its answer, it serves the calls that the other makes meanwhile."""

    def __init__(
        self, pipe: Connection, served: Mapping[str, object], wait: Callable[[], None] | None = None
    ) -> None:
        """`wait` returns once there is something to read, or raises to give up."""
        self._pipe = pipe
        self._served = served
        self._wait = wait
        self._lock = threading.Lock()

    def remote(self, target: str, **attributes: object) -> Any:
        """Stands in for an object that the other end serves."""
        return _Remote(partial(self._call, target), attributes)

    def serve(self) -> Any:
        """Until something other than a call arrives."""
        while True:
            if self._wait:
                self._wait()
            if not isinstance(message := self._pipe.recv(), _Call):
                return message
            try:
                method = getattr(self._served[message.target], message.method)
                result = method(*message.arguments, **message.options)
            except Exception as error:
                result = error
            self._pipe.send(result)
            del message, result

    def _call(self, target: str, method: str, /, *arguments: Any, **options: Any) -> Any:
        with self._lock:
            self._pipe.send(_Call(target, method, arguments, options))
            if isinstance(result := self.serve(), Exception):
                raise result
            return result


class _Remote:
    def __init__(self, call: Callable[..., Any], attributes: Mapping[str, object]) -> None:
        vars(self).update(attributes, _call=call)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)
