"""The ``sfinch`` command. Each subcommand is a module with a ``run``, imported only when used."""

import io
import os
import signal
import sys

TYPE_CHECKING = False  # importing typing would delay the handler for Ctrl-C
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import FrameType

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE
_FRAGILE = ("importlib", "_frozen_importlib", "numba", "llvmlite")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if argv is None and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    try:
        return _run(argv)
    except KeyboardInterrupt:
        print("sfinch: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        _abandon_output()
        return _PIPE_CLOSED
    except Exception as error:
        if os.environ.get("SFINCH_TRACEBACK"):
            raise
        print(f"sfinch: {_explain(error)}", file=sys.stderr)
        try:
            sys.stdout.flush()
        except OSError:
            _abandon_output()
        return 1
    finally:
        if argv is None:  # from here on, Ctrl-C ends the process without a word
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def _run(argv: Sequence[str] | None) -> int:
    import importlib
    from argparse import ArgumentError

    from gpu_sfinch.cli.arguments import build_parser

    parser = build_parser()
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = importlib.import_module(f"{__name__}.{arguments.command}").run(arguments)
    except ArgumentError as error:
        parser.error(str(error))
    sys.stdout.flush()
    return status or 0


def _interrupt(_signal: int, frame: FrameType | None) -> None:
    """An import or the compiler may swallow a KeyboardInterrupt, or print it: so leave at once."""
    while frame:
        if frame.f_globals.get("__name__", "").startswith(_FRAGILE):
            os.write(2, b"sfinch: interrupted\n")
            os._exit(_INTERRUPTED)
        frame = frame.f_back
    raise KeyboardInterrupt


def _abandon_output() -> None:
    """Otherwise Python fails to flush it again as it exits, and says so."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    message = "\n".join(str(error).splitlines()[:2])
    if isinstance(error, ValueError | TypeError | OSError | RuntimeError | ImportError):
        return message
    return f"unexpected {error!r:.200}\nSet SFINCH_TRACEBACK=1 to see where."
