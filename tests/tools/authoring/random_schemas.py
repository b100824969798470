"""Random input schemas, as tools in the wild write them, and values that mostly fit them."""

DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_NAMES = ["a", "b", "to", "cc", "url", "type", "default", "$ref", "null", "<<", "é: #", "x/y~", "1"]
_LEAVES = [
    ({"type": "string"}, ["", "x", "null"]),
    ({"type": "string", "minLength": 1, "maxLength": 3}, ["x", "été"]),
    ({"type": "string", "pattern": "^[a-z]+$"}, ["abc"]),
    ({"type": "string", "pattern": "^(?!x)"}, ["abc"]),
    ({"type": "string", "format": "date"}, ["2027-01-05"]),
    ({"type": "string", "format": "novel"}, ["x"]),
    ({"type": "integer", "format": "int32", "minimum": 0}, [0, 7]),
    ({"type": "number", "exclusiveMaximum": 2.5}, [-1, 0.5]),
    ({"type": "boolean"}, [True, False]),
    ({"type": "null"}, [None]),
    ({"type": ["string", "null"]}, ["x", None]),
    ({"enum": ["on", "1", 1, None]}, ["on", "1", 1, None]),
    ({"const": {"a": [1]}}, [{"a": [1]}]),
    ({"minimum": 3}, [3, "x", None]),
    ({}, [None, 1, {"a": None}]),
]
_STRAYS = [None, "x", "", -7, 9.5, True, [], [None], {}, {"a": "x"}]


class RandomSchema:
    """Each part is made together with a function that gives a value for it, given the depth that is left."""

    def __init__(self, random):
        self._random, self._old = random, random.random() < 0.3
        self._home = "definitions" if self._old else "$defs"
        self._makers = {}
        self._references = [f"#/{self._home}/D{number}" for number in range(3)]
        at_the_top = random.random() < 0.2
        self._references += ["#"] if at_the_top else ["#", "#/properties/first"]
        definitions = {}
        for number in range(3):
            definitions[f"D{number}"], self._makers[self._references[number]] = self._concrete(2)
        first, self._makers["#/properties/first"] = self._concrete(2)
        top, self._makers["#"] = self._object(3, first=(first, self._makers["#/properties/first"]))
        if at_the_top:
            definitions["Top"], top = top, {"type": "object", "$ref": f"#/{self._home}/Top"}
        self.schema = top | {self._home: definitions} | ({"$schema": DRAFT_7} if self._old else {})

    def value(self):
        return self._makers["#"](5)

    def _part(self, depth):
        choice, random = self._random.random(), self._random
        if choice < 0.25:
            reference = random.choice(self._references)
            schema, make = {"$ref": reference}, lambda left: self._makers[reference](left)
        elif choice < 0.45 and depth:
            schema, make = self._combination(depth - 1)
        else:
            schema, make = self._concrete(depth)
        if random.random() < 0.15:
            schema = schema | {"default": random.choice([*_STRAYS, 7, "on"])}
        return schema, lambda left: random.choice(_STRAYS) if left <= 0 or random.random() < 0.04 else make(left)

    def _concrete(self, depth):
        """Never a reference to the same value, which would be a loop with no meaning."""
        if not depth or self._random.random() < 0.4:
            schema, values = self._random.choice(_LEAVES)
            return schema, lambda _: self._random.choice(values)
        return self._random.choice([self._object, self._object, self._array, self._tuple, self._map])(depth - 1)

    def _combination(self, depth):
        keyword = self._random.choice(["anyOf", "anyOf", "oneOf", "allOf", "not", "if"])
        parts = [self._part(depth), self._random.choice([({"type": "null"}, lambda _: None), self._part(depth)])]
        (one, _), (other, _) = parts
        schema = {
            "allOf": {"allOf": [one, other] if self._random.random() < 0.3 else [one]},
            "not": {"allOf": [one], "not": other},
            "if": {"if": one, "else": other},
        }.get(keyword, {keyword: [one, other]})
        return schema, lambda left: self._random.choice(parts)[1](left)

    def _object(self, depth, **given):
        random = self._random
        parts = given | {name: self._part(depth) for name in random.sample(_NAMES, random.randint(1, 3))}
        required = [name for name in parts if random.random() < 0.4]
        schema = {"type": "object", "properties": {name: part for name, (part, _) in parts.items()}}
        schema |= {"required": required} | random.choice([{}, {"additionalProperties": False}])
        return schema, lambda left: {
            name: make(left - 1)
            for name, (_, make) in parts.items()
            if name in required or (left > 1 and random.random() < 0.6)
        }

    def _array(self, depth):
        items, make = self._part(depth)
        schema = {"type": "array", "items": items} | self._random.choice([{}, {}, {"uniqueItems": True}])
        return schema, lambda left: [make(left - 1) for _ in range(self._random.randint(0, 2) * (left > 1))]

    def _tuple(self, depth):
        parts = [self._part(depth), self._part(depth)]
        first, rest = ("items", "additionalItems") if self._old else ("prefixItems", "items")
        schema = {"type": "array", first: [part for part, _ in parts]} | self._random.choice([{}, {rest: False}])
        return schema, lambda left: [make(left - 1) for _, make in parts]

    def _map(self, depth):
        values, make = self._part(depth)
        return {"type": "object", "additionalProperties": values}, lambda left: {"key": make(left - 1)}
