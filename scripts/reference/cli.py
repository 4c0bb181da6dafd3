"""The command line, from click's commands and their help."""

import inspect
import re
import textwrap
from collections.abc import Iterator

import click

from scripts.reference import protos
from scripts.reference.source import Page, code, details, link, required, table, title
from watchbill.cli import main

# What a terminal shows bare and a page shows as code: flags, placeholders and variables.
_LITERAL = re.compile(r"`[^`]*`|(?<![\w-])(--(?:[a-z][\w=-]*)?|\{[\w:]+\}|WATCHBILL_\w+)")


def page() -> Page:
    root, *commands = _contexts(click.Context(main, info_name="watchbill"))
    yield title("Command line", "the commands' `--help`")
    yield from _help(root.command.help, "watchbill")
    yield table(
        ("command", "what it does"),
        (
            (link(f"`{one.command_path}`"), _prose(one.command.get_short_help_str(200)))
            for one in commands
        ),
    )
    yield "## Output and exit status"
    yield from _help(root.command.epilog, "watchbill's epilog")
    yield "## Sizes and durations"
    yield details("watchbill._shared.values")
    for context in commands:
        name, command = context.command_path, context.command
        yield f"## `{name}`"
        yield code(" ".join([name, *command.collect_usage_pieces(context)]), "text")
        yield from _help(command.help, name)
        options = [one for one in command.params if isinstance(one, click.Option)]
        yield table(
            ("option", "meaning"), (_option(one, context) for one in options if not one.hidden)
        )


def _contexts(context: click.Context) -> Iterator[click.Context]:
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            child = click.Context(group.get_command(context, name), info_name=name)
            child.info_name = f"{context.command_path} {name}"
            yield from _contexts(child)


def _help(text: str | None, name: str) -> Page:
    for paragraph in inspect.cleandoc(required(text, name)).split("\n\n"):
        if not paragraph.startswith("\b"):
            yield _prose(paragraph)
            continue
        # Click prints these as they are: a label, and below it an example or two columns.
        label, lines = re.match(r"\x08\n(\S.*:\n)?((?s:.*))", paragraph).groups("")
        lines = textwrap.dedent(lines)
        pairs = [re.split(r"  +(?=[^# ])", line, maxsplit=1) for line in lines.splitlines()]
        yield _prose(label.strip())
        if all(len(pair) == 2 for pair in pairs):
            yield "\n".join(f"- `{term}`: {_prose(meaning)}" for term, meaning in pairs)
        else:
            yield code(lines, "toml" if re.match(r"# \S+\.toml", lines) else "sh")


def _option(option: click.Option, context: click.Context) -> tuple[str, str]:
    usage, text = option.get_help_record(context)
    required(option.help, f"{context.command_path} {option.opts[0]}")
    # Choices are parted by commas, since a table's cell cannot hold a bar in code.
    return f"`{usage.replace('|', ', ')}`", _prose(re.sub(r"  \[(.*)\]$", r" (\1)", text))


def _prose(text: str) -> str:
    def marked(match: re.Match[str]) -> str:
        word = match[0].strip("`")
        return link(f"`{word}`", "grpc.md") if word in protos.types() else f"`{word}`"

    return _LITERAL.sub(marked, text)
