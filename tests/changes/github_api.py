"""An excerpt of GitHub's published API description, and checks against it.

The description is GitHub's (MIT licence), as packaged in `@octokit/openapi`. To cut a new excerpt:
`python -m tests.changes.github_api path/to/generated/api.github.com.json`
"""

import json
import re
import sys
from functools import cache
from pathlib import Path

import jsonschema

EXCERPT = Path(__file__).with_name("github_api.json")
OPERATIONS = {
    *("pulls/get", "pulls/merge", "git/get-ref", "git/update-ref", "checks/list-for-ref", "repos/get-content"),
    *("repos/compare-commits", "repos/get-branch-rules", "repos/create-commit-status"),
    *("repos/list-commit-statuses-for-ref", "repos/get", "repos/get-branch", "repos/get-commit", "pulls/list"),
    *("pulls/create", "repos/list-activities", "actions/list-workflow-runs-for-repo", "users/get-authenticated"),
    *("apps/get-by-slug", "apps/get-repo-installation", "apps/create-installation-access-token"),
}


@cache
def description():
    return json.loads(EXCERPT.read_text())


def resolve(node, document=None):
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return (document or description())["components"][kind][name]


def find(method, path):
    """The operation that serves a request, and the values in its path."""
    for template, methods in sorted(description()["paths"].items(), key=lambda item: -len(item[0])):
        pattern = re.sub(r"\{(owner|repo)\}", r"(?P<\1>[^/]+)", template.replace(".", r"\."))
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>.+)", pattern)
        if method.lower() in methods and (match := re.fullmatch(pattern, path)):
            return methods[method.lower()], match.groupdict()
    raise AssertionError(f"GitHub has no {method} {path}")


def check(value, schema):
    jsonschema.Draft4Validator({"components": description()["components"], "allOf": [schema]}).validate(value)


def check_request(operation, query, body):
    declared = {resolve(parameter)["name"] for parameter in operation.get("parameters", [])}
    assert set(query) <= declared
    if body is not None:
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        check(body, schema)
        assert set(body) <= set(schema["properties"])


def response(operation, status, facts):
    """`facts`, filled out with every other field that GitHub promises, and checked."""
    if status >= 400 and str(status) not in operation["responses"]:
        return facts  # The description leaves out many of the refusals that GitHub gives.
    schema = resolve(operation["responses"][str(status)])["content"]["application/json"]["schema"]
    body = _fill(schema, facts)
    check(body, schema)
    return body


def _fill(schema, facts):
    schema = resolve(schema)
    if "oneOf" in schema:
        options = [option for option in schema["oneOf"] if isinstance(facts, dict) and _is_kind(option, facts)]
        return _fill((options or schema["oneOf"])[0], facts)
    if "anyOf" in schema:
        return None if facts is None else _fill(schema["anyOf"][0], facts)
    if "allOf" in schema:
        return facts
    kinds = schema.get("type", "string")
    if facts is None and "null" in kinds:
        return None
    if "array" in kinds:
        return [_fill(schema["items"], item) for item in facts or []]
    if "object" in kinds:
        facts, fields = facts or {}, schema.get("properties", {})
        assert set(facts) <= set(fields), f"GitHub sends no {set(facts) - set(fields)}"
        return {name: _fill(fields[name], facts.get(name)) for name in {*schema.get("required", []), *facts}}
    blank = {"integer": 0, "number": 0, "boolean": False}.get(str(kinds), "")
    return facts if facts is not None else schema.get("enum", [blank])[0]


def _is_kind(option, facts):
    return facts.get("type") in resolve(option).get("properties", {}).get("type", {}).get("enum", [])


def _cut(node, full, components, is_field_list=False):
    """Drop the prose, turn OpenAPI's `nullable` into JSON Schema, and collect what is referred to."""
    if isinstance(node, list):
        return [_cut(item, full, components) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        _, _, kind, name = node["$ref"].split("/")
        if name not in components.setdefault(kind, {}):
            components[kind][name] = {}
            components[kind][name] = _cut(resolve(node, full), full, components)
        return node
    prose = ("description", "summary", "title", "example", "examples", "externalDocs", "tags", "headers", "format")
    kept = {
        key: _cut(value, full, components, key == "properties" and not is_field_list)
        for key, value in node.items()
        if is_field_list or not (key in prose or key.startswith("x-"))
    }
    if not is_field_list and kept.pop("nullable", False) and "type" in kept:
        kept["type"] = [kept["type"], "null"]
        kept |= {"enum": [*kept["enum"], None]} if "enum" in kept else {}
    return kept


if __name__ == "__main__":
    full, components, paths = json.loads(Path(sys.argv[1]).read_text()), {}, {}
    for template, methods in full["paths"].items():
        for method, operation in methods.items():
            if operation["operationId"] in OPERATIONS:
                paths.setdefault(template, {})[method] = _cut(operation, full, components)
    info = {key: full["info"][key] for key in ("title", "version", "license")}
    info["source"] = "An excerpt of GitHub's REST API description, from @octokit/openapi"
    info["notice"] = (Path(sys.argv[1]).parent.parent / "LICENSE").read_text()
    EXCERPT.write_text(json.dumps({"info": info, "paths": paths, "components": components}, sort_keys=True) + "\n")
