"""Waits between the tries of a call that is safe to repeat."""

import math
import random
import time

from opcorelay.errors import RelayError, UnavailableError

_FIRST_WAIT = 0.1
_LONGEST_WAIT = 5.0


class Backoff:
    def __init__(self, patience: float, deadline: float = math.inf) -> None:
        self._patience = patience
        self._deadline = deadline
        self.reset()

    def reset(self) -> None:
        self._wait = _FIRST_WAIT
        self._give_up_at = math.inf

    def after(self, error: RelayError) -> None:
        """Sleeps until the next try is due, or raises when there should be none."""
        if not isinstance(error, UnavailableError):
            raise error
        now = time.monotonic()
        wait = max(error.retry_after, self._wait * random.uniform(0.5, 1))
        if now + wait > self._deadline:
            raise TimeoutError("the job did not end in time, and carries on") from error
        self._give_up_at = min(self._give_up_at, now + self._patience)
        if now + wait > self._give_up_at:
            raise error
        self._wait = min(_LONGEST_WAIT, self._wait * 2)
        time.sleep(wait)
