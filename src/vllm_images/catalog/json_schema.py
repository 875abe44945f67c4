"""Make JSON Schemas for editors. Each describes one file, which may be a recipe's fragment."""

from typing import Any

from vllm_images.catalog.patch_schema import PatchFile
from vllm_images.catalog.recipe_schema import RecipeFile
from vllm_images.catalog.settings import Settings
from vllm_images.catalog.validation import Strict

MODELS: dict[str, type[Strict]] = {"recipe": RecipeFile, "patch": PatchFile, "settings": Settings}
_SCALARS = ["string", "number", "boolean"]


def schema(kind: str) -> dict[str, Any]:
    found = _as_typed(MODELS[kind].model_json_schema(), is_fragment=kind == "recipe")
    if kind == "recipe":
        found["patternProperties"] = {"^x-": {}}
        for model in ("Serve", "Profile"):
            for key in ("args", "speculative"):  # JSON may be pasted as a string
                found["$defs"][model]["properties"][key]["type"].append("string")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **found}


def pointer(kind: str, depth: int) -> str:
    """Return the first line of a file that lies `depth` folders below the project."""
    return f"# yaml-language-server: $schema={'../' * depth}schemas/{kind}.json\n"


def _as_typed(node: Any, is_fragment: bool) -> Any:
    """Allow numbers where we read text, as an editor types 3600, and null in a recipe."""
    if isinstance(node, list):
        return [_as_typed(each, is_fragment) for each in node]
    if not isinstance(node, dict):
        return node
    dropped = ("title", "default", "required") if is_fragment else ("title", "default")
    result = {
        key: _as_typed(value, is_fragment) for key, value in node.items() if key not in dropped
    }
    if isinstance(kind := result.get("type"), str) and kind != "null":
        result["type"] = [*(_SCALARS if kind == "string" else [kind]), *["null"] * is_fragment]
    return result
