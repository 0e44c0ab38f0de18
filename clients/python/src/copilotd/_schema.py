"""JSON Schemas from Python types, and values from JSON.

It is imported on first use: loading pydantic takes longer than all that a plain chat needs.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import json
from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar, get_args, get_origin, get_type_hints

import pydantic
import pydantic_core
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from typing_extensions import is_typeddict

T = TypeVar("T")


class _Plain(GenerateJsonSchema):
    """Leaves out the titles that only repeat a field's name, since the model pays for each."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class _Strict(_Plain):
    """Meets the terms of providers' strict output: objects are closed, and every property is required."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return True

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def model_fields_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().model_fields_schema(schema), "additionalProperties": False}

    def dataclass_args_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().dataclass_args_schema(schema), "additionalProperties": False}

    def typed_dict_schema(self, schema: Any) -> JsonSchemaValue:
        return {**super().typed_dict_schema(schema), "additionalProperties": False}


def _schema(adapter: pydantic.TypeAdapter[Any], generator: type[GenerateJsonSchema]) -> JsonSchemaValue:
    schema = adapter.json_schema(schema_generator=generator)
    # A recursive type comes as a reference to its own definition, but the top level must show its type.
    if reference := schema.pop("$ref", None):
        schema = {**schema["$defs"][reference.rpartition("/")[2]], **schema}
    schema.pop("title", None)
    return schema


def _problems(error: pydantic.ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']}" for each in error.errors())


def _parse(adapter: pydantic.TypeAdapter[T], text: str, what: str) -> T:
    try:
        return adapter.validate_json(text)
    except pydantic.ValidationError as error:
        raise ValueError(f"{what}: {_problems(error)}") from error


class Output(Generic[T]):
    """The type of a turn's answer."""

    def __init__(self, native: type[T]) -> None:
        self._adapter = pydantic.TypeAdapter(native)
        self.schema_json = json.dumps(_schema(self._adapter, _Strict))

    def parse(self, text: str) -> T:
        return _parse(self._adapter, text, "the answer does not fit its type")


output: Callable[[Any], Output[Any]] = functools.lru_cache(maxsize=128)(Output)


class Arguments:
    """The parameters of a tool's function, as one JSON object."""

    def __init__(self, function: Callable[..., object], name: str) -> None:
        self._parameters = list(inspect.signature(function).parameters.values())
        hints = _hints(function, self._parameters, name)
        self._whole = len(hints) == 1 and _is_record(hints[0])
        self._adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(
            hints[0] if self._whole else _model(self._parameters, hints)
        )
        self.schema_json = json.dumps(_schema(self._adapter, _Plain))

    def parse(self, text: str) -> tuple[list[object], dict[str, object]]:
        parsed = _parse(self._adapter, text or "{}", "invalid arguments")
        values = [parsed] if self._whole else [getattr(parsed, f"p{i}") for i in range(len(self._parameters))]
        pairs = list(zip(self._parameters, values, strict=True))
        return (
            [value for parameter, value in pairs if parameter.kind is parameter.POSITIONAL_ONLY],
            {parameter.name: value for parameter, value in pairs if parameter.kind is not parameter.POSITIONAL_ONLY},
        )


def _hints(function: Callable[..., object], parameters: list[inspect.Parameter], name: str) -> list[Any]:
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"tool {name!r}: {parameter} has no schema; name each parameter")
        if parameter.annotation is parameter.empty:
            raise TypeError(f"tool {name!r}: parameter {parameter.name!r} has no type hint")
    # Only the parameters are resolved: a return type may exist for the type checker alone.
    holder = type("Holder", (), {"__annotations__": {each.name: each.annotation for each in parameters}})
    source = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    names = getattr(source, "__globals__", None) or vars(inspect.getmodule(source) or object)
    try:
        return list(get_type_hints(holder, dict(names), {}, include_extras=True).values())
    except NameError as error:
        raise TypeError(f"tool {name!r}: {error}; define the types of its parameters at module level") from error


def _is_record(hint: Any) -> bool:
    if get_origin(hint) is Annotated:
        hint = get_args(hint)[0]
    if get_origin(hint) is not None or not isinstance(hint, type) or issubclass(hint, pydantic.RootModel):
        return False
    return issubclass(hint, pydantic.BaseModel) or dataclasses.is_dataclass(hint) or is_typeddict(hint)


def _model(parameters: list[inspect.Parameter], hints: list[Any]) -> type[pydantic.BaseModel]:
    # The real names are aliases, since a parameter may be called `json`, `model_config` or `_id`.
    fields: dict[str, Any] = {
        f"p{i}": (Annotated[hint, pydantic.Field(alias=each.name)], ... if each.default is each.empty else each.default)
        for i, (each, hint) in enumerate(zip(parameters, hints, strict=True))
    }
    return pydantic.create_model("Arguments", __config__=pydantic.ConfigDict(extra="forbid"), **fields)


def to_json(value: object) -> str:
    return pydantic_core.to_json(value, inf_nan_mode="strings").decode()
