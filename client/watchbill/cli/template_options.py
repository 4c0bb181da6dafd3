"""Makes the options of `watchbill request` from the table of a template's fields."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_type_hints

import click

from watchbill._convert.template_fields import FIELDS, Flag, absolute_cwd
from watchbill._results import Template
from watchbill._transport.settings import choices_for
from watchbill.cli import options


def template_options(command: options.CommandT) -> options.CommandT:
    """Adds an option for each field that has a flag. Its value suits the client's argument."""
    return field_options(*FIELDS)(command)


def field_options(*names: str) -> Callable[[options.CommandT], options.CommandT]:
    """Returns a decorator that adds the options of these fields."""

    def add(command: options.CommandT) -> options.CommandT:
        types = get_type_hints(Template)
        for name in reversed(names):
            if flag := FIELDS[name].flag:
                settings = _settings(name, flag, types[name])
                text = flag.help + " May be repeated." * ("multiple" in settings)
                command = click.option(flag.name, name, help=text, **settings)(command)
        return command

    return add


def _settings(name: str, flag: Flag, kind: object) -> dict[str, Any]:
    parse = FIELDS[name].parse

    def checked_text(text: str) -> str:
        parse(text)
        return options.not_blank(text)

    def pair(text: str) -> tuple[str, str | None]:
        key, equals, value = text.partition("=")
        if name == "env" and not equals and FIELDS["pass_env"].parse(key):
            return key.strip(), None
        if not (key.strip() and equals):
            # The text is not shown, since it may be a secret.
            raise ValueError(f"write NAME=VALUE, such as {flag.example}")
        return key.strip(), value

    def reading(read: Callable[[str], object], **rest: object) -> dict[str, Any]:
        return {"type": options.Parsed(flag.metavar, read), **rest}

    if name == "health":
        return reading(checked_text, is_flag=False, flag_value="true")
    if kind == bool | None:
        return {"is_flag": True, "default": None}
    if kind == Mapping[str, str]:
        return reading(pair, multiple=True, callback=lambda _, __, pairs: dict(pairs))
    if kind == Sequence[str]:
        return reading(
            checked_text,
            multiple=True,
            callback=lambda _, __, texts: [item for text in texts for item in parse(text)],
        )
    return reading(_folder if name == "cwd" else checked_text)


def _folder(text: str) -> str:
    return absolute_cwd(text, None if choices_for(None).is_remote else os.curdir)
