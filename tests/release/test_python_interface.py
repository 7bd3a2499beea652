"""Every call that the released Python package accepts is still accepted, with the same defaults."""

import inspect
from inspect import Parameter

from builds import TODAY

import featurecache as fc

PROTOCOL_METHODS = {"__len__", "__iter__", "__getitem__", "__array__"}
POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
NAMED = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def parameters_of(function):
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # not callable, or written in C
        return []


def public_objects():
    for name in fc.__all__:
        value = getattr(fc, name)
        yield name, value
        if inspect.isclass(value):
            for member in dir(value):
                if not member.startswith("_") or member in PROTOCOL_METHODS:
                    yield f"{name}.{member}", getattr(value, member)


def describe_package():
    """What a program may rely on, and the arguments that it must give, as sets of sentences."""
    offers, demands = set(), set()
    for name, value in public_objects():
        offers.add(f"{name} exists")
        if callable(value):
            offers.add(f"{name} is callable")
        if inspect.isclass(value):
            bases = [base for base in value.__mro__ if base.__module__ == "builtins"]
            offers |= {f"{name} is a {base.__name__}" for base in bases}
        if name.endswith("__"):  # Python passes these their arguments by position
            continue
        for place, parameter in enumerate(parameters_of(value)):
            if parameter.kind in POSITIONAL:
                offers.add(f"{name} takes {parameter.name} in place {place}")
            if parameter.kind in NAMED:
                offers.add(f"{name} takes {parameter.name} by name")
            if parameter.kind in VARIADIC:
                offers.add(f"{name} takes any number of {parameter.kind.description} arguments")
            elif parameter.default is Parameter.empty:
                demands.add((name, parameter.name))
            else:
                offers.add(f"{name} has the default {parameter.name}={parameter.default!r}")
    return offers, demands


def test_every_name_argument_and_default_is_still_there(release):
    released_offers, released_demands = release.call(describe_package)
    offers, demands = TODAY.call(describe_package)
    assert "Loader has the default prefetch=2" in released_offers
    assert sorted(released_offers - offers) == []
    new_demands = demands - released_demands
    assert [demand for demand in new_demands if f"{demand[0]} exists" in released_offers] == []
