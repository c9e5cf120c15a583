"""The ``sfinch`` command. Each subcommand is a module with a ``run``, imported only when used."""

import importlib
import io
import os
import sys
from argparse import ArgumentError
from collections.abc import Sequence

from gpu_sfinch.cli.arguments import build_parser

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = build_parser()
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = importlib.import_module(f"{__name__}.{arguments.command}").run(arguments)
        sys.stdout.flush()
        return status or 0
    except ArgumentError as error:
        parser.error(str(error))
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
