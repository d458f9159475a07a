"""Keeps the values of a command's `${envvar:NAME}` macros out of all that a sweep stores."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

MIN_SECRET_LENGTH = 6  # a shorter value is no credential, and would match unrelated text


class Redactor:
    def __init__(self, variable_names: Iterable[str]) -> None:
        secrets = {os.environ.get(name, ""): f"${name}" for name in variable_names}
        longest_first = sorted(secrets, key=len, reverse=True)
        self._replacements = {value: secrets[value] for value in longest_first if len(value) >= MIN_SECRET_LENGTH}
        self._held_text = ""

    def redact(self, value: Any) -> Any:
        """Return a copy of a string, or of dataclasses and containers of strings, with `$NAME` for each secret."""
        if not self._replacements:
            return value
        if isinstance(value, str):
            for secret, replacement in self._replacements.items():
                value = value.replace(secret, replacement)
            return value
        if isinstance(value, bytes):  # such as a pickled module, which must keep its length
            for encoded in map(os.fsencode, self._replacements):
                value = value.replace(encoded, b"*" * len(encoded))
            return value
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return dataclasses.replace(value, **self.redact(vars(value)))
        if isinstance(value, dict):
            return {self.redact(key): self.redact(item) for key, item in value.items()}
        return list(map(self.redact, value)) if isinstance(value, list) else value

    def redact_stream(self, text: str) -> str:
        """Redact the next piece of a stream. An end that may begin a secret is held back until the next call."""
        text = self.redact(self._held_text + text)
        prefixes = (secret[:length] for secret in self._replacements for length in range(1, len(secret)))
        self._held_text = max(filter(text.endswith, prefixes), key=len, default="")
        return text.removesuffix(self._held_text)

    def flush(self) -> str:
        text, self._held_text = self._held_text, ""
        return text
