"""`@executor.tool`: an ordinary typed function as an action's handler.

pydantic is imported on first use, so that a program with no such tool does not wait for it.
"""

import inspect
import warnings
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, get_type_hints

from supervisor_stream.protocol.codec import encode
from supervisor_stream.protocol.errors import SupervisorError
from supervisor_stream.protocol.records import Grant
from supervisor_stream.sdk.credentials import checked_name
from supervisor_stream.sdk.errors import Failed

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_LISTED_ERRORS = 10
# What pydantic puts in a message from the type. Anything else, such as a parser's complaint, may repeat the input.
_FROM_THE_TYPE = frozenset(
    {"gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "actual_length", "field_type", "pattern"}
    | {"expected", "class_name", "max_digits", "decimal_places", "whole_digits", "discriminator", "expected_schemes"}
)


class _UndefinedName(SupervisorError):
    pass


class _Parameters(NamedTuple):
    adapter: "TypeAdapter[dict[str, Any]]"
    schema: dict[str, Any]
    fields: frozenset[str]
    """Every name that the schema declares, at any depth."""
    grants: list[str]
    """Those that get the `Grant`."""
    decimals: list[str]
    """Those that get a `Decimal` as it was written, where pydantic would make 19.9 of 19.90."""


class Tool:
    def __init__(self, function: Callable[..., Any], name: str | None, read_only: bool) -> None:
        if not callable(function):
            fix = "decorate the function itself, or give a framework's tool to its adapter's `serve`"
            raise SupervisorError(f"`@executor.tool` takes a function, not a {type(function).__name__}.", fix=fix)
        self._unbound = function.func if isinstance(function, partial) else function
        name = getattr(self._unbound, "__name__", None) if name is None else name
        self.name = checked_name(name, "tool", 'write `@executor.tool(name="NAME")`')
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise SupervisorError(f"`{self.name}` is a generator, so a call would not run it.", fix="return a list")
        self._function, self.read_only = function, read_only
        # A call could replace what a `partial` has fixed, and the model must not.
        self._fixed = function.keywords if isinstance(function, partial) else {}
        self._declared = [
            each for each in inspect.signature(function).parameters.values() if each.name not in self._fixed
        ]
        if self._declared and self._declared[0].name in ("self", "cls"):
            fix = f"give it a method of an object, as in `executor.tool(shop.{self.name})`"
            raise SupervisorError(f"`{self.name}` is a method, and has no object to run on.", fix=fix)
        home = inspect.unwrap(self._unbound)
        self._globals = getattr(home, "__globals__", None) or getattr(inspect.getmodule(home), "__dict__", {})
        self._locals = _locals_of_caller(self._globals)
        self.handler: Callable[[Grant], Any] = self._await if inspect.iscoroutinefunction(function) else self._call
        with suppress(_UndefinedName):  # it may be defined further down the file
            self.describe()

    def describe(self) -> tuple[str, str, dict[str, Any]]:
        """Its name, description and schema. Raises `SupervisorError` for a parameter that no call could fill."""
        return self.name, inspect.getdoc(self._unbound) or "", self._parameters.schema

    def _call(self, grant: Grant) -> Any:
        try:
            parameters = self._parameters
        except SupervisorError as error:
            raise Failed(error.message) from None
        values = validated(self.name, lambda: _converted(parameters.adapter, grant.args), parameters.fields)
        values |= {name: sent for name in parameters.decimals if isinstance(sent := grant.args.get(name), Decimal)}
        values |= dict.fromkeys(parameters.grants, grant) | self._fixed
        first = [each.name for each in self._declared if each.kind is each.POSITIONAL_ONLY]
        positional = [values.pop(name) for name in first]
        return self._function(*positional, **values)

    async def _await(self, grant: Grant) -> Any:
        return await self._call(grant)

    @cached_property
    def _parameters(self) -> _Parameters:
        typed = [each.replace(annotation=self._type_of(each)) for each in self._declared]
        grants = [each.name for each in typed if each.annotation in (Grant, Grant | None)]
        given = [each for each in typed if each.name not in grants]
        try:
            adapter, schema = _adapter(given)
        except Exception:
            for parameter in given:
                self._check_alone(parameter)
            raise
        decimals = [each.name for each in given if each.annotation in (Decimal, Decimal | None)]
        return _Parameters(adapter, schema, frozenset(_fields(schema)), grants, decimals)

    def _type_of(self, parameter: inspect.Parameter) -> Any:
        if parameter.kind is parameter.VAR_POSITIONAL:
            raise SupervisorError(f"{self._label(parameter)} has no JSON form.", fix="make it a list, without the `*`")
        if parameter.annotation is parameter.empty:
            return Any
        # One at a time, since the return type may well be imported only for type checkers.
        holder = SimpleNamespace(__annotations__={"type": parameter.annotation})
        try:
            return get_type_hints(holder, self._globals, self._locals, include_extras=True)["type"]
        except NameError as error:
            raise self._undefined(parameter, error) from None

    def _check_alone(self, parameter: inspect.Parameter) -> None:
        try:
            _adapter([parameter])
        except Exception as error:
            if getattr(error, "code", None) in ("class-not-fully-defined", "undefined-annotation"):
                raise self._undefined(parameter, error) from None
            if getattr(error, "code", None) == "typed-dict-version":
                message = f"{self._label(parameter)} has a `typing.TypedDict`, which pydantic reads from Python 3.12."
                raise SupervisorError(message, fix="import `TypedDict` from `typing_extensions`") from None
            raise SupervisorError(
                f"{self._label(parameter)} has no JSON form: it is {inspect.formatannotation(parameter.annotation)}.",
                fix="give it a type that pydantic can read from JSON, or fix its value with `functools.partial`",
            ) from error

    def _undefined(self, parameter: inspect.Parameter, error: Exception) -> SupervisorError:
        name = getattr(error, "name", None)
        return _UndefinedName(
            f"{self._label(parameter)} needs {f'`{name}`' if name else 'a type'}, which is not defined.",
            fix="define or import it at the top level, and not only under `TYPE_CHECKING`",
        )

    def _label(self, parameter: inspect.Parameter) -> str:
        return f"The parameter `{parameter.name}` of `{self.name}`"


def validated(name: str, validate: Callable[[], Any], fields: Container[str] | None = None) -> Any:
    """The tool has not started, so any error is `Failed`. Its text goes into the audit log, and quotes no value.

    A mapping's keys are values too, so inside an argument only `fields` are named, if they are known.
    """
    try:
        return validate()
    except Exception as error:
        errors = error.errors()[:_LISTED_ERRORS] if hasattr(error, "errors") else []
        problems = "; ".join(dict.fromkeys(_problem(each, fields) for each in errors))
        problems = problems or f"checking them raised {type(error).__name__}"
        raise Failed(f"The arguments do not fit `{name}`: {problems}.") from None


def _problem(error: Any, fields: Container[str] | None) -> str:
    inner = [part for part in error["loc"][1:] if fields is None or isinstance(part, int) or part in fields]
    place = ".".join(map(str, [*error["loc"][:1], *inner])) or "args"
    message = error["msg"]
    if "url" not in error:  # only pydantic's own kinds of error have a page
        message = "it is not valid"
    elif not error.get("ctx", {}).keys() <= _FROM_THE_TYPE:
        message = message.partition(",")[0] if message.startswith("Input should be a valid") else "it is not valid"
    return f"`{place}`: {'it is missing' if error['type'].startswith('missing') else message}"


def _converted(adapter: "TypeAdapter[dict[str, Any]]", args: dict[str, Any]) -> dict[str, Any]:
    """Through JSON, so that a strict model takes a date as text, and a fraction with no type becomes a float."""
    from pydantic import ValidationError

    try:
        return adapter.validate_json(encode(args))
    except ValidationError as error:
        # To a policy, an optional argument that is null is absent.
        refused = {each["loc"][0] for each in error.errors() if each["loc"]}
        present = {name: value for name, value in args.items() if value is not None or name not in refused}
        if len(present) == len(args):
            raise
    return adapter.validate_json(encode(present))


def _adapter(parameters: list[inspect.Parameter]) -> tuple["TypeAdapter[dict[str, Any]]", dict[str, Any]]:
    """What turns arguments into keyword arguments for these parameters, and its JSON Schema."""
    from pydantic import TypeAdapter
    from pydantic.json_schema import GenerateJsonSchema

    class WithNumericDefaults(GenerateJsonSchema):
        def encode_default(self, dft: Any) -> Any:
            """A policy fills it in, and a rule cannot compare pydantic's "1.50" with a limit."""
            exact = isinstance(dft, Decimal) and dft.is_finite() and Decimal(repr(float(dft))) == dft
            return dft if exact else super().encode_default(dft)

    def collect(**values: Any) -> dict[str, Any]:
        return values

    named = [each if each.kind is each.VAR_KEYWORD else each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    collect.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
    collect.__annotations__ = {each.name: each.annotation for each in named}
    adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(collect)  # type: ignore[arg-type]
    with warnings.catch_warnings(action="ignore"):  # of a default with no JSON form, which is rightly left out
        return adapter, adapter.json_schema(schema_generator=WithNumericDefaults)


def _fields(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(properties := schema.get("properties"), dict):
            yield from properties
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _fields(part)


def _locals_of_caller(module: dict[str, Any]) -> dict[str, Any]:
    """Where annotations are text, they may name a class of the function that the tool is defined in."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals is not module:
        frame = frame.f_back
    return module if frame is None or frame.f_locals is module else dict(frame.f_locals)
