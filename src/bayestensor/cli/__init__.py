"""The `bayestensor` command. Only Click is imported until a command runs, so that help is instant."""

import os
import signal
import sys
from collections.abc import Sequence

import click

from bayestensor.cli.commands import bayestensor
from bayestensor.cli.printing import print_error
from bayestensor.foundations.runtime.interrupts import signals_as_exceptions

_BAD_INPUT = 2
_SIGNALLED = 128


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, or 2 for bad input. There is never a traceback."""
    arguments = sys.argv[1:] if arguments is None else arguments
    as_json = "--json" in arguments
    try:
        with signals_as_exceptions():
            return bayestensor.main(arguments, "bayestensor", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        print_error(error.format_message() + hint, as_json)
    except click.Abort as abort:
        print_error("interrupted; no file was left half written", as_json)
        return _SIGNALLED + getattr(abort.__cause__, "number", signal.SIGINT)
    except Exception as error:
        if os.environ.get("BAYESTENSOR_DEBUG"):
            raise
        if not isinstance(error, ValueError | TypeError | OSError | MemoryError):
            print_error(f"a fault in bayestensor: {error!r}. BAYESTENSOR_DEBUG=1 shows where", as_json)
            return 1
        is_plain = isinstance(error, OSError) and not error.filename
        print_error((is_plain and getattr(error, "strerror", None)) or str(error) or "out of memory", as_json)
    return _BAD_INPUT
