"""The language of filters: `{"age": {">=": 18}, "site": ["east", "west"]}`, or `age>=18` as text."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from facesieve.errors import InputError, UnknownIdError
from facesieve.gallery.labels import is_single, is_unicode, listed
from facesieve.gallery.tags import scalar

LISTS = ("=", "!=")  # operators that take one value or several
BOUNDS = ("<", "<=", ">", ">=")

Where = dict[str, dict[str, Any]]  # key -> operator -> a list of values, or one bound

_CONDITION = re.compile(
    r"(?P<key>[^<>=!]+(?:!(?!=)[^<>=!]*)*)(?P<operator>!=|[<>=]+)(?P<value>.*)", re.DOTALL
)
_COMPARISON = re.compile(r"\s*([<>]=?\s*[-+.\d]|!=)")


def plain_where(given: Any) -> Where:
    """A checked filter in JSON's types, with every operator written out."""
    if not isinstance(given, Mapping):
        raise InputError(
            f"where must be a dict, not {type(given).__name__}",
            python="write where={'site': 'east', 'age': {'>=': 18}}",
        )
    where = {}
    for key, wanted in given.items():
        if not isinstance(key, str) or not is_unicode(key):
            raise InputError(f"in where, the key {key!r} is not a valid string")
        if key.rstrip().endswith(("<", ">", "=")):
            raise InputError(
                f"in where, the key {key!r} ends in an operator", python="write where={'age': {'>=': 18}}"
            )
        if isinstance(wanted, str) and _COMPARISON.match(wanted):
            raise InputError(
                f"in where, {wanted!r} looks like a comparison: write it as in {{'>=': 18}}, "
                f"or the text itself as {{'=': {wanted!r}}}"
            )
        tests = wanted if isinstance(wanted, Mapping) else {"=": wanted}
        if not tests:
            raise InputError(f"in where, {key!r} has no condition")
        where[str.__str__(key)] = {operator: _operand(key, operator, tests[operator]) for operator in tests}
    return where


def parse_where(texts: Iterable[str]) -> Where:
    """The filter that has all these conditions. Several `=` for one key mean any of them."""
    where: Where = {}
    for text in texts:
        found = _CONDITION.fullmatch(text)
        if not found or not found["key"].strip() or found["operator"] not in (*LISTS, *BOUNDS, "=="):
            raise InputError(
                f"a condition is a tag's key, one of = != < <= > >=, and a value; not {text!r}",
                shell="put it in quotes, as in --where 'age>=18'",
            )
        key, operator, value = found["key"].strip(), found["operator"].replace("==", "="), found["value"]
        tests = where.setdefault(key, {})
        if operator in LISTS:
            tests.setdefault(operator, []).append(value)
        elif operator in tests:
            raise InputError(f"{key!r} has two conditions with {operator}")
        else:
            tests[operator] = value
    return where


def need_keys(where: Where, count: Callable[[Where], int]) -> None:
    """Raise for a key that no row has, which is likely to be misspelt. `count` is 0 if no row passes."""
    for key in where:
        if not count({key: {"!=": []}}) and count({}):  # an empty gallery has no key to compare it with
            raise UnknownIdError(
                f"no row has the tag {key!r}",
                shell="check its spelling; a file's column becomes a tag only by --tag-column",
            )


def _operand(key: str, operator: Any, given: Any) -> Any:
    if operator not in (*LISTS, *BOUNDS):
        raise InputError(f"in where, {key!r} has the operator {operator!r}, not one of = != < <= > >=")
    try:
        if operator in BOUNDS:
            return scalar(given)
        return [scalar(each) for each in ([given] if is_single(given) else listed(given, "the list"))]
    except InputError as error:
        raise InputError(f"in where, the value of {key!r} {error}") from None
