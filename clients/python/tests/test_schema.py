"""Schemas from type hints. Annotations are strings here, as in many applications."""

from __future__ import annotations

import dataclasses
import functools
import json
from typing import Annotated, Literal

import pydantic
import pytest
from typing_extensions import TypedDict

import copilotd
from copilotd import _schema


@dataclasses.dataclass
class Point:
    x: int
    y: int = 0


class Node(pydantic.BaseModel):
    name: str
    children: list[Node] = []


class Query(TypedDict):
    text: str


def schema(function):
    return json.loads(copilotd.tool(function, name="t").definition.parameters_json)


def parse(function, text):
    return _schema.Arguments(function, "t").parse(text)


def test_parameters_become_properties():
    def find(id: Annotated[int, pydantic.Field(description="Which.")], unit: Literal["c", "f"] = "c"): ...

    assert schema(find) == {
        "type": "object",
        "additionalProperties": False,
        "required": ["id"],
        "properties": {
            "id": {"type": "integer", "description": "Which."},
            "unit": {"type": "string", "enum": ["c", "f"], "default": "c"},
        },
    }
    assert parse(find, '{"id": 9223372036854775807}') == ([], {"id": 2**63 - 1, "unit": "c"})


def test_names_that_pydantic_reserves_are_parameters_like_any_other():
    def odd(json: str, /, model_config: int, *, _id: Point, limit: int = pydantic.Field(3, ge=1)): ...

    assert schema(odd)["required"] == ["json", "model_config", "_id"]
    text = '{"json": "j", "model_config": 1, "_id": {"x": 2}}'
    assert parse(odd, text) == (["j"], {"model_config": 1, "_id": Point(2), "limit": 3})
    with pytest.raises(ValueError, match=r"invalid arguments: _id\.x: Field required"):
        parse(odd, '{"json": "j", "model_config": 1, "_id": {}}')


def test_a_lone_record_is_the_arguments():
    def move(to: Point): ...
    def search(query: Query): ...
    def plant(tree: Node): ...
    def many(points: list[Point]): ...

    assert parse(move, '{"x": 1}') == ([], {"to": Point(1)})
    assert parse(search, '{"text": "a"}') == ([], {"query": {"text": "a"}})
    assert parse(many, '{"points": [{"x": 1}]}') == ([], {"points": [Point(1)]})
    recursive = schema(plant)
    assert recursive["type"] == "object"
    assert recursive["properties"]["children"]["items"] == {"$ref": "#/$defs/Node"}
    assert "Node" in recursive["$defs"]


def test_methods_and_partials_are_tools():
    class Map:
        def near(self, point: Point, radius: int) -> NotImported:  # noqa: F821
            """Finds places."""
            return radius

    near = copilotd.tool(functools.partial(Map().near, Point(1)), timeout=1.5)
    assert (near.definition.name, near.definition.description) == ("near", "Finds places.")
    assert near.definition.timeout.ToMilliseconds() == 1500
    assert list(json.loads(near.definition.parameters_json)["properties"]) == ["radius"]
    assert near(4) == 4


def test_a_function_with_no_schema_is_refused_with_the_cause():
    def untyped(city): ...
    def variadic(**rest: int): ...
    def unknown(city: Missing): ...  # noqa: F821

    for function, cause in [(untyped, "'city' has no type hint"), (variadic, "rest"), (unknown, "Missing")]:
        with pytest.raises(TypeError, match=cause):
            copilotd.tool(function)
    with pytest.raises(ValueError, match="pass name="):
        copilotd.tool(lambda: 1)
    with pytest.raises(TypeError, match="idempotnet"):
        copilotd.tool(lambda: 1, name="t", idempotnet=True)


@pytest.mark.parametrize("native", [Point, Node, Query])
def test_an_answers_schema_is_strict(native):
    derived = json.loads(_schema.output(native).schema_json)
    for each in [derived, *derived.get("$defs", {}).values()]:
        assert each["additionalProperties"] is False
        assert each["required"] == list(each["properties"])
        assert not any("default" in member for member in each["properties"].values())
