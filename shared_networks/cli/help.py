"""Format `--help` from the commands' docstrings and the table of options."""

import inspect
import textwrap
from collections.abc import Callable, Mapping

from ..workflows.options import Option, get_command_options

LINE_WIDTH = 100
DESCRIPTION_INDENT = " " * 6


def format_default(option: Option) -> str:
    """Return an option's default as it would be typed, or the description of a computed default."""
    if option.default_text:
        return option.default_text
    if option.default is None or isinstance(option.default, bool):
        return str(option.default).lower()
    return str(option.default)


def _format_usage(name: str, command: Callable[..., None]) -> str:
    words = ["Usage: segbundle", name]
    for parameter in inspect.signature(command).parameters.values():
        if parameter.kind == parameter.VAR_POSITIONAL:
            words.append(f"[{parameter.name.upper()} ...]")
        elif parameter.kind == parameter.VAR_KEYWORD:
            words.append("[--OPTION VALUE ...]")
        elif parameter.default is parameter.empty:
            words.append(parameter.name.upper())
    return " ".join(words)


def _format_option(option: Option) -> str:
    text = f"{option.description} Default: {format_default(option)}."
    description = textwrap.fill(
        text,
        LINE_WIDTH,
        initial_indent=DESCRIPTION_INDENT,
        subsequent_indent=DESCRIPTION_INDENT,
        break_on_hyphens=False,
    )
    return f"  --{option.name}\n{description}"


def format_command_help(name: str, command: Callable[..., None]) -> str:
    """Return a command's usage, its description, and the meaning and default of each of its options."""
    sections = [_format_usage(name, command)]
    sections += [textwrap.fill(paragraph, LINE_WIDTH) for paragraph in (inspect.getdoc(command) or "").split("\n\n")]
    options = [option for option in get_command_options(name).values() if not option.is_positional]
    if options:
        sections.append("\n".join(["Options:", *map(_format_option, options)]))
    return "\n\n".join(sections)


def format_main_help(commands: Mapping[str, Callable[..., None]]) -> str:
    """Return the list of commands, each with the first line of its docstring."""
    lines = ["Usage: segbundle COMMAND [ARGUMENT ...] [--OPTION VALUE ...]", "", "Commands:"]
    for name, command in commands.items():
        summary = (inspect.getdoc(command) or "").partition("\n")[0]
        lines.append(f"  {name:<10}{summary}")
    lines += ["", "`segbundle COMMAND --help` describes a command's options. `segbundle --version` prints the version."]
    return "\n".join(lines)
