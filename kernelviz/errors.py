"""Every error that kernelviz raises, and the checks on arguments that all engines share."""

from __future__ import annotations

import difflib
import importlib
import math
import numbers
import operator
import re
from collections.abc import Iterable, Mapping
from types import ModuleType


class KernelvizError(Exception):
    """The root of every error that kernelviz raises. The message names the cause and the way out."""


class InfeasibleError(KernelvizError):
    """The input is well formed, but no schedule exists or the kernel cannot fit the GPU."""


class KernelvizWarning(UserWarning):
    """A result was given, but it leaves something out."""


def simplified(name: object) -> str:
    """A name without its case and punctuation, so that "Ping-Pong" matches "pingpong"."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def unknown(what: str, name: object, valid: Iterable[str]) -> KernelvizError:
    """The error for a name that is not one of `valid`, with the nearest one that is."""
    by_simple_name = {simplified(option): option for option in valid}
    nearest = difflib.get_close_matches(simplified(name)[:80], by_simple_name, n=1, cutoff=0)
    hint = f" Did you mean {by_simple_name[nearest[0]]!r}?" if nearest else ""
    options = list(by_simple_name.values())
    listing = f" The choices are {', '.join(options)}." if 1 < len(options) <= 30 else ""
    return KernelvizError(f"Unknown {what} {name!r:.100}.{hint}{listing}")


def choice(what: str, name: object, valid: Iterable[str], aliases: Mapping[str, str] | None = None) -> str:
    """The member of `valid` that `name` spells, whatever its case and punctuation."""
    options = list(valid)
    if isinstance(name, str) and name in options:
        return name
    spellings = {**(aliases or {}), **{option: option for option in options}}
    for spelling, option in spellings.items():
        if simplified(spelling) == simplified(name):
            return option
    raise unknown(what, name, options)


def whole_number(what: str, value: object, least: int = 1, most: int | None = None) -> int:
    """`value` as an int, refused unless it is whole and within the limits."""
    if type(value) is int:
        number = value
    elif isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0:
        raise KernelvizError(f"{what} must be a whole number, not {value!r:.100}.")
    else:
        number = operator.index(math.floor(value))
    if number < least:
        raise KernelvizError(f"{what} must be at least {least:,}, not {number:,}.")
    if most is not None and number > most:
        raise KernelvizError(f"{what} is {number:,}, past the limit of {most:,}. Use a smaller value.")
    return number


def real_number(what: str, value: object, least: float = 0.0, most: float = 1e18) -> float:
    """`value` as a float, refused unless it is within the limits."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise KernelvizError(f"{what} must be a number, not {value!r:.100}.")
    if value < least or not value <= most:
        raise KernelvizError(f"{what} must be from {least:g} to {most:g}, not {value!r:.100}.")
    return float(value)


def flag(what: str, value: object) -> bool:
    """`value` as a bool. Text is refused, because the string "false" would count as true."""
    is_array = getattr(value, "ndim", 0) > 0
    if not hasattr(value, "__bool__") or is_array or value not in (True, False):
        raise KernelvizError(f"{what} must be True or False, not {value!r:.100}.")
    return bool(value)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise KernelvizError(
            f"{purpose} needs {module}, which could not be imported ({error}). "
            f'In the kernelviz checkout, run: pip install ".[{extra}]"'
        ) from error
