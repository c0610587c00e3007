"""Checking values against users' JSON Schemas. jsonschema is slow to import, so it loads late."""

import json
from typing import Any

from blitz.text import one_line


def parse_schema(text: str) -> Any:
    """Raises ValueError, with the cause."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    try:
        schema = json.loads(text)
        if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
            raise ValueError("it must be a JSON object, and its `$schema` a string")
        validator_for(schema, Draft202012Validator).check_schema(schema)
        resources = [root := DRAFT202012.create_resource(schema)]
        resolver = Registry().resolver_with_root(root)
        for resource in resources:
            resources += resource.subresources()
            if isinstance(resource.contents, dict) and "$ref" in resource.contents:
                target = resolver.lookup(reference := resource.contents["$ref"]).contents
                if target is resource.contents or not isinstance(target, dict | bool):
                    raise ValueError(f"its $ref to {one_line(reference, 100)} leads to no other schema")
    except SchemaError as error:
        raise ValueError(f"{error.json_path}: {one_line(error.message, 200)}") from None
    except Unresolvable as error:
        raise ValueError(f"its $ref to {one_line(error.ref, 100)} leads nowhere in the file") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return schema


def fault_in(value: Any, schema: Any, whole: str) -> str | None:
    """The worst way in which the value is not valid. `whole` is what to call it. Raises ValueError."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # With the default registry, a `$ref` to a URL would be fetched.
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
    try:
        fault = best_match(validator.iter_errors(value))
    except (Unresolvable, RecursionError) as error:
        raise ValueError("the schema has a $ref that leads nowhere") from error
    return fault and f"{'.'.join(map(str, fault.absolute_path)) or whole}: {one_line(fault.message, 300)}"
