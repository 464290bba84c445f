"""Resolving a schema's references once, so that nothing after this needs to know how they work."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT201909, DRAFT202012, specification_with

from paceline.core.schemas.walk import IN_PLACE, Schema, nodes, with_children

if TYPE_CHECKING:
    from referencing._core import Resolved, Resolver

Warn = Callable[[str], object]

_PREFIX = "#/$defs/"
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_CONSTRAIN_NOTHING = {
    *_REFERENCES, "$id", "id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$schema", "$defs",
    "definitions", "$comment", "title", "description", "default", "examples",
}  # fmt: skip
# `referencing` trusts a schema to be of the draft that it names, and many mix drafts.
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


def bundled(schema: Mapping[str, Any], warn: Warn) -> Schema:
    """Returns a copy that has only constraints, and whose every `$ref` names an entry of the root's `$defs`.

    A reference that leads nowhere, or only back to itself, allows any value. Nothing is ever fetched.
    """
    whole = _Bundler(dict(schema), warn).bundle()
    if cut_cycles(whole, IN_PLACE):
        warn("a $ref that only leads back to itself")
    return whole


def target_of(node: Mapping[str, Any], definitions: Mapping[str, Any]) -> Any:
    """Follows the `$ref` of a node in a bundled schema."""
    return definitions[node["$ref"].removeprefix(_PREFIX)]


def cut_cycles(whole: Schema, through: Collection[str]) -> bool:
    """Removes the references that close a cycle through these keywords, and returns whether it found any."""
    definitions, finished, has_cut = whole.get("$defs", {}), set[str](), False

    def visit(reference: str, path: frozenset[str]) -> None:
        nonlocal has_cut
        for node in nodes(target_of({"$ref": reference}, definitions), through):
            if node.get("$ref") in path:
                del node["$ref"]
                has_cut = True
            elif "$ref" in node and node["$ref"] not in finished:
                visit(node["$ref"], path | {node["$ref"]})
        finished.add(reference)

    for name in definitions:
        visit(_PREFIX + name, frozenset({_PREFIX + name}))
    return has_cut


class _Bundler:
    def __init__(self, root: Schema, warn: Warn) -> None:
        self._root, self._warn = root, warn
        self._draft = specification_with(str(root.get("$schema")), default=DRAFT202012)
        self._names: dict[int, str] = {}  # by the identity of a reference's target
        self._targets: list[Resolved[Any]] = []
        resource = self._draft.create_resource(root)
        self._top: Resolver[Any] = Registry().with_resource("", resource).resolver()
        with suppress(*_MALFORMED):
            self._top = Registry().resolver_with_root(resource)

    def bundle(self) -> Schema:
        whole: Schema = self._copy(self._root, self._top)
        definitions = Schema()
        for target in self._targets:  # The list grows as they are copied.
            definitions[self._names[id(target.contents)]] = self._copy(target.contents, target.resolver)
        return whole | ({"$defs": definitions} if definitions else {})

    def _copy(self, node: Any, resolver: "Resolver[Any]") -> Any:
        if not isinstance(node, dict):
            return node
        reference = next((node[key] for key in _REFERENCES if key in node), None)
        ignores_siblings = reference is not None and self._draft not in (DRAFT201909, DRAFT202012)
        kept = {} if ignores_siblings else {k: v for k, v in node.items() if k not in _CONSTRAIN_NOTHING}
        copy = with_children(kept, lambda child: self._copy(child, self._entered(child, resolver)))
        return copy if reference is None else copy | self._followed(reference, resolver)

    def _entered(self, child: Schema, resolver: "Resolver[Any]") -> "Resolver[Any]":
        with suppress(*_MALFORMED):
            return resolver.in_subresource(self._draft.create_resource(child))
        return resolver

    def _followed(self, reference: Any, resolver: "Resolver[Any]") -> Schema:
        """Generators give every node an `$id`, and then still point from the root. So that is tried too."""
        for base in (resolver, self._top):
            with suppress(Unresolvable, *_MALFORMED):
                target = base.lookup(reference)
                if isinstance(target.contents, dict | bool):
                    if id(target.contents) not in self._names:
                        self._names[id(target.contents)] = f"d{len(self._targets)}"
                        self._targets.append(target)
                    return {"$ref": _PREFIX + self._names[id(target.contents)]}
        self._warn(f"the $ref {reference!r:.80}, which leads nowhere")
        return {}
