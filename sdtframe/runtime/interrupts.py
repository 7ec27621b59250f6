"""Makes Ctrl-C and SIGTERM end the command, whatever a plugin is doing."""

from __future__ import annotations

import os
import signal
import socket
import threading
import time

STATUS = 130
_GRACE_SECONDS = 4.0  # for writing the checkpoint and stopping the workers


def end_on_interrupt() -> None:
    """Both signals raise KeyboardInterrupt. Compiled code does not see that, and a bare `except` swallows it,
    so a thread that hears the signal ends the process if it is still there a little later.
    """
    heard, signalled = socket.socketpair()  # Windows takes no pipe here
    signalled.setblocking(False)

    def watch() -> None:
        with heard, signalled:
            while heard.recv(1)[0] not in (signal.SIGINT, signal.SIGTERM):
                pass
            time.sleep(_GRACE_SECONDS)
            os.write(2, b"interrupted: a plugin did not stop\n")
            os._exit(STATUS)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # with which a batch system ends a job
    signal.set_wakeup_fd(signalled.fileno(), warn_on_full_buffer=False)
    threading.Thread(target=watch, daemon=True).start()
