"""Stages that need no GPU. They have a module of their own, which a stage's process imports."""

import os
import signal
import time
from pathlib import Path

from nbmlp import DeviceError
from nbmlp.checkup.stages import MismatchError


def succeed(device):
    return f"{device} with {os.environ['NBMLP_CUDA_RUNNER'] or 'no runner'}"


def hang(device):
    time.sleep(600)


def freeze(device):
    """Stop every thread, so that the process cannot end itself."""
    os.kill(os.getpid(), signal.SIGSTOP)


def crash(device):
    os.write(2, b"last words\n")
    os.abort()


def differ(device):
    raise MismatchError("The losses differ.")


def refuse(device):
    raise DeviceError("NVVM failed.\nIts log.")


def divide(device):
    return 1 / 0


def interrupt(device, record):
    """Press Ctrl-C in the parent, and go on."""
    Path(record).write_text(str(os.getpid()))
    os.kill(os.getppid(), signal.SIGINT)
    time.sleep(600)
