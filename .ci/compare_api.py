"""Fails if a public item of one rustdoc JSON file is missing or different in another.

usage: compare_api.py OLD.json NEW.json

An item's description is everything that a program can rely on, so an addition that breaks programs,
such as a variant of an exhaustive enum or a required method of a trait, changes a description too.
"""

import json
import sys
from pathlib import Path

# Breaking changes, each with words from its upgrade step in CHANGELOG.md.
BREAKING = {
    "inqueue::AnyQueue::events": "`events` returns `Events`",
}

# Changes that every existing caller accepts, each with the reason.
COMPATIBLE = {
    "inqueue::sqs::Usage::calls": "an Action converts into the new parameter type",
    "impl core::Drop for inqueue::BucketStore": "a field now does that work",
    **{
        f"impl serde_core::Deserialize<lifetime('de)> for inqueue::{name}": "the new bound holds"
        for name in ("Counts", "Report", "Stats")
    },
}

# Auto traits that stable Rust cannot name.
UNSTABLE_TRAITS = {"Freeze", "StructuralPartialEq"}


class Api:
    """The public items of a crate: `items` maps the name of each to its description."""

    def __init__(self, file):
        self.crate = json.loads(Path(file).read_text())
        self.items = {}
        self.add("inqueue", self.item(self.crate["root"]))

    def item(self, id):
        return self.crate["index"].get(str(id))

    def children(self, ids):
        return [item for item in map(self.item, ids) if item]

    def text(self, node):
        """Renders types and bounds without ids or module paths, which change when code moves."""
        if isinstance(node, list):
            return ", ".join(map(self.text, node))
        if not isinstance(node, dict):
            return str(node)
        if "id" in node and "path" in node:
            path = self.crate["paths"].get(str(node["id"]), {}).get("path")
            name = f"{path[0]}::{path[-1]}" if path else node["path"].split("::")[-1]
            args = self.text(node["args"] or [])
            return f"{name}<{args}>" if args else name
        parts = [(key, self.text(value)) for key, value in node.items() if value]
        wrappers = {"resolved_path", "angle_bracketed", "args", "type", "primitive", "generic"}
        return " ".join(text if key in wrappers else f"{key}({text})" for key, text in parts if text)

    def add(self, name, item):
        [(kind, inner)] = item["inner"].items()
        exhaustive = "non_exhaustive" not in json.dumps(item["attrs"])
        description = {}
        members = []
        if kind == "module":
            self.add_module(name, inner)
        elif kind in ("struct", "variant"):
            ids, complete = fields(inner["kind"])
            members = self.children(ids)
            if exhaustive and complete:
                description["fields"] = sorted(member["name"] for member in members)
        elif kind == "enum":
            members = self.children(inner["variants"])
            if exhaustive and not inner["has_stripped_variants"]:
                description["variants"] = [member["name"] for member in members]
        elif kind == "trait":
            members = self.children(inner["items"])
            description = {key: inner[key] for key in ("bounds", "is_unsafe", "is_dyn_compatible")}
            description["required"] = sorted(it["name"] for it in members if is_required(it))
        elif kind == "function":
            signature = inner["sig"]
            inputs = [type for _, type in signature["inputs"]]
            description = {"header": inner["header"], "inputs": inputs, "output": signature["output"]}
        elif kind == "struct_field":
            description = {"type": inner}
        elif kind in ("constant", "static", "assoc_const", "assoc_type", "type_alias"):
            description = {key: inner.get(key) for key in ("type", "bounds")}
        else:
            sys.exit(f"{name}: cannot describe a {kind}")

        if "generics" in inner:
            description["generics"] = inner["generics"]
        self.items[name] = f"{kind} {self.text(description)}"
        for member in members:
            self.add(f"{name}::{member['name']}", member)
        if kind in ("struct", "enum", "trait"):
            for block in self.children(inner.get("impls") or inner.get("implementations", [])):
                self.add_impl(name, block["inner"]["impl"])

    def add_module(self, name, module):
        for child in self.children(module["items"]):
            export = child["inner"].get("use")
            if not export:
                self.add(f"{name}::{child['name']}", child)
            elif export["is_glob"]:
                self.add_module(name, self.item(export["id"])["inner"]["module"])
            elif exported := self.item(export["id"]):
                self.add(f"{name}::{export['name']}", exported)
            else:
                self.items[f"{name}::{export['name']}"] = export["source"]

    def add_impl(self, owner, block):
        members = self.children(block["items"])
        trait = block["trait"]
        if not trait:
            for member in members:
                name = f"{owner}::{member['name']}"
                self.add(name, member)
                self.items[name] += f" on {self.text([block['for'], block['generics']])}"
        elif not (block["blanket_impl"] or block["is_negative"] or trait["path"] in UNSTABLE_TRAITS):
            types = [it["inner"]["assoc_type"] for it in members if "assoc_type" in it["inner"]]
            name = f"impl {self.text(trait)} for {self.text(block['for'])}"
            self.items[name] = self.text([block["generics"], *types])


def fields(shape):
    """Returns the ids of a struct's or a variant's public fields, and whether it has no others."""
    if isinstance(shape, str):
        return [], True
    [inner] = shape.values()
    if isinstance(inner, list):
        return inner, None not in inner
    return inner["fields"], not inner["has_stripped_fields"]


def is_required(member):
    [inner] = member["inner"].values()
    return not inner.get("has_body", inner.get("value", inner.get("type")))


def main():
    old, new = (Api(file).items for file in sys.argv[1:])
    changed = {name for name in old if old[name] != new.get(name)}
    allowed = BREAKING.keys() | COMPATIBLE.keys()
    changelog = " ".join(Path("CHANGELOG.md").read_text().split())

    errors = [
        f"{name} has changed\n  was: {old[name]}\n  now: {new.get(name, 'missing')}"
        for name in sorted(changed - allowed)
    ]
    errors += [f"{name} is listed, but has not changed" for name in sorted(allowed - changed)]
    errors += [f"{name} has no upgrade step" for name, it in BREAKING.items() if it not in changelog]
    if errors:
        sys.exit("\n".join(errors))
    print(f"{len(old)} released items, of which {len(changed)} have changed as listed")


main()
