"""What a script does before it imports its libraries: Ctrl-C in one line, and modest threads."""

import os
import signal
import sys

INTERRUPTED_STATUS = 130


def say_interrupted() -> None:
    script = os.path.basename(sys.argv[0])
    print(f"{script}: interrupted; to go on, run the same command again", file=sys.stderr)


def stop(*_: object) -> None:
    say_interrupted()
    sys.stderr.flush()
    os._exit(INTERRUPTED_STATUS)  # an exception inside an import may come out as another error


def begin() -> None:
    """A script calls this before its imports."""
    # Idle OpenMP threads would spin. Beside one busy process, that makes training 8 times as slow.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, stop)


def end() -> None:
    """From here on Ctrl-C is an exception again, so that half-written files are removed."""
    if signal.getsignal(signal.SIGINT) is stop:
        signal.signal(signal.SIGINT, signal.default_int_handler)
