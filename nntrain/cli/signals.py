"""Handling SIGINT and SIGTERM, so that a training run is saved before it exits."""

import signal


class SignalExit(BaseException):
    """A signal arrived while there was nothing to save."""


class SignalState:
    """The process's signal handler.

    Attributes:
        last_signal: The number of the last signal received, or 0.
        is_deferred: If True, a signal is only recorded, and the run stops after its current step.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget any signal, and stop deferring."""
        self.last_signal = 0
        self.is_deferred = False

    def handle_signal(self, signal_number: int, frame: object) -> None:
        """Record a signal, and raise `SignalExit` unless it is deferred. A second Ctrl-C raises."""
        is_second_interrupt = self.last_signal == signal_number == signal.SIGINT
        self.last_signal = signal_number
        if is_second_interrupt or not self.is_deferred:
            raise SignalExit


signal_state = SignalState()
