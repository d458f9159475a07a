"""Gives an argparse script what each setting means, and sees which settings a script reads."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from sweeps.trainers.reports import Respelt
from sweeps.trainers.scripts.inside.link import Link
from sweeps.trainers.scripts.inside.patching import wrap
from sweeps.trainers.scripts.script import Script, as_flag, dotted

_BYSTANDERS = ("argparse", "sweeps", "multiprocessing", "torch", "mlflow", "lightning", "pytorch_lightning", "runpy")


def install(link: Link) -> None:
    script = Script.of(link.attempt.config)
    if script.passes_settings:
        sys.argv = _watched(link, sys.argv)
    if any(word.startswith("${args") and word != "${args}" for word in script.command):
        link.took(link.settings)  # in a form whose use cannot be seen
    for method in ("parse_known_args", "parse_known_intermixed_args"):  # every other way to parse calls one of these
        wrap(argparse.ArgumentParser, method, partial(_parse, link))

    def error(original: Any, parser: argparse.ArgumentParser, message: str) -> None:
        if any(_is_setting(link, word) for word in list.__iter__(sys.argv)) or sys.argv[0].endswith(_name(script)):
            link.refuse("usage", f"The script rejects its arguments: {message}.")
        original(parser, message)

    wrap(argparse.ArgumentParser, "error", error)


def _name(script: Script) -> str:
    return (script.program or "\0").rpartition("/")[2]


def _is_setting(link: Link, word: str) -> bool:
    return any(word == as_flag(name, value) for name, value in link.settings.items())


def _watched(link: Link, words: list[str]) -> list[str]:
    """Code that reads the arguments itself, as fire and click do, is taken to use them all."""

    def note() -> None:
        if sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] not in _BYSTANDERS:
            link.took(link.settings)

    class Watched(list[str]):
        def __getitem__(self, index: Any) -> Any:
            if index != 0:
                note()
            return super().__getitem__(index)

        def __iter__(self) -> Iterator[str]:
            note()
            return super().__iter__()

        def __reduce_ex__(self, protocol: Any) -> Any:
            return list, (list.copy(self),)

    return Watched(words)


def _parse(link: Link, parse: Any, parser: argparse.ArgumentParser, args: Any = None, namespace: Any = None) -> Any:
    words = list(sys.argv[1:] if args is None else args)
    if any(action.nargs == argparse.REMAINDER for action in parser._actions):  # a launcher, which hands them on
        return parse(parser, words, namespace)
    by_word = {as_flag(name, value): name for name, value in link.settings.items()}
    spelt: list[str] = []
    direct: dict[str, Any] = {}  # what no word could say
    abbreviates = parser.allow_abbrev
    for word in words:
        name = by_word.get(word)
        if name is not None and (meant := _actions(parser, name, link.settings[name])):
            link.took([name])
            spelt += (typed := [part for action, key, value in meant for part in _spell(action, key, value, direct)])
            if typed != [word] and not link.rank:
                link.send(Respelt(word, typed))
        else:
            spelt.append(word)
            if name is not None and any(one.startswith(f"--{name}") for one in parser._option_string_actions):
                parser.allow_abbrev = False  # or --lr would set --lr-decay
    try:
        found, others = parse(parser, spelt, namespace)
        is_typed = all(repr(getattr(found, name, None)) == repr(value) for name, value in direct.items())
        if not is_typed or parser.allow_abbrev != abbreviates:
            link.report_dependency()
    finally:
        parser.allow_abbrev = abbreviates
    vars(found).update(direct)
    return found, others


def _plain(name: str) -> str:
    return name.lstrip("-").replace("-", "_")


def _actions(parser: argparse.ArgumentParser, name: str, value: Any) -> list[tuple[argparse.Action, str, Any]]:
    """A group of settings goes to its own option, or else each of them to a dotted one."""
    options = [action for action in parser._actions if action.option_strings]
    named = (action for action in options if _plain(name) in map(_plain, action.option_strings))
    if action := next(named, None) or next((action for action in options if action.dest == _plain(name)), None):
        return [(action, name, value)]
    parts = [_actions(parser, *part) for part in dotted(value, f"{name}.")] if isinstance(value, dict) else []
    return [one for part in parts for one in part] if all(parts) else []


def _spell(action: argparse.Action, name: str, value: Any, direct: dict[str, Any]) -> list[str]:
    """As it would be typed. Where no words could give that value, it goes into `direct` too."""
    option = next((one for one in action.option_strings if _plain(one) == _plain(name)), action.option_strings[0])
    if action.nargs == 0:
        on = value not in (None, False, "false", "False", "no")
        if action.dest != _plain(name):
            return [option] if on else []
        meant = direct[action.dest] = value if isinstance(value, int) else on
        if isinstance(action, argparse.BooleanOptionalAction):
            return [option if on else action.option_strings[-1]]
        counted = meant if isinstance(action, argparse._CountAction) else meant == action.const or action.required
        return [option] * counted
    if isinstance(value, list) and action.nargs not in (None, argparse.OPTIONAL):
        return [option, *map(str, value)]
    if isinstance(value, list) and isinstance(action, argparse._AppendAction):
        return [f"{option}={item}" for item in value]
    untyped = action.type is None and isinstance(action.default, type(value)) and not isinstance(value, str)
    if value is None or untyped or action.type in (bool, list, tuple):
        direct[action.dest] = value
        needless = not action.required and (value is None or value == action.default or action.choices)
        return [] if needless else [f"{option}={'' if value is False else value}"]
    whole = action.type is int and isinstance(value, float) and value.is_integer()
    return [f"{option}={int(value) if whole else value}"]
