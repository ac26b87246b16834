"""Picks the command, parses its flags, and turns bad input into one message."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

from absl import app, flags, logging
from simple_parsing import ArgumentParser

import imwm_jax
from imwm_jax.cli import startup
from imwm_jax.cli.commands import COMMANDS, Hosts, Run, Train
from imwm_jax.core import reward_config
from imwm_jax.core.config import SETTINGS
from imwm_jax.core.errors import InputError, lookup
from imwm_jax.core.glasses_config import GlassesConfig

GROUPS: dict[type, dict[str, dict]] = {
    Train: {"for goals": SETTINGS},
    Run: {
        "for goals": SETTINGS,
        "for rewards, with image_size, latent_size, width, horizon": reward_config.SETTINGS,
        "for glasses": {field.name: field for field in dataclasses.fields(GlassesConfig)},
    },
}


def usage() -> str:
    rows = [f"  {name:<12} {str(cls.__doc__).splitlines()[0]}" for name, cls in COMMANDS.items()]
    return "\n".join(
        ["usage: imwm COMMAND [flags]", "", *rows, "", "imwm COMMAND --help lists flags."]
    )


def parse(command: type, argv: list[str]) -> Any:
    """Returns `command` filled from its flags. What is left over belongs to absl."""
    summary = str(command.__doc__).splitlines()[0]
    parser = ArgumentParser(prog=f"imwm {argv[0]}", description=summary, allow_abbrev=False)
    parser.add_arguments(command, dest="command")
    settings = set()
    for title, fields in GROUPS.get(command, {}).items():
        group = parser.add_argument_group(f"settings {title}", "By default the task's recipe.")
        for name, field in fields.items():
            if name not in settings:
                group.add_argument(
                    f"--{name}", type=type(field.default), help=field.metadata["help"]
                )
        settings |= fields.keys()
    parsed, rest = parser.parse_known_args(argv[1:])
    if stray := flags.FLAGS([argv[0], *rest])[1:]:
        raise InputError(f"Unexpected argument {stray[0]!r}. Flags are written --name=value.")
    given = {name: getattr(parsed, name) for name in settings if getattr(parsed, name) is not None}
    return dataclasses.replace(parsed.command, settings=given) if given else parsed.command


def main() -> None:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("-h", "--help", "help", "--version"):
        print(imwm_jax.__version__ if name == "--version" else usage())
        return
    try:
        command = lookup("command", name, COMMANDS)
        app.run(_execute, [name, *arguments], flags_parser=lambda argv: parse(command, argv))
    except flags.Error as error:
        sys.exit(f"imwm: {error}. `imwm {name} --help` lists the flags.")
    except (InputError, OSError) as error:
        sys.exit(f"imwm: {error}")
    except KeyboardInterrupt:
        advice = " The same command, without --overwrite, resumes." * (
            name in ("run", "train", "distill")
        )
        print(f"imwm: Stopped.{advice}", file=sys.stderr)
        sys.exit(130)


def _execute(command: Any) -> None:
    logging.set_verbosity(logging.WARNING)  # Orbax and JAX narrate at the level below.
    _suppress_repeated_save_errors()
    if isinstance(command, Hosts):
        startup.cache_compilations()
        startup.join(command)
    command.execute()
    _flush_stdout()


def _suppress_repeated_save_errors() -> None:
    """A failed save raises once, but each of its pending writes would also print a traceback."""

    def report_unraisable(event: Any) -> None:
        if str(event.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(event)

    sys.unraisablehook = report_unraisable
    logging.get_absl_logger().addFilter(lambda record: "orbax" not in Path(record.pathname).parts)


def _flush_stdout() -> None:
    """Raises now if the output's disk is full. At exit, that would give a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
