"""The source's imports run one way, lazy and type-only ones too."""

import ast
import collections
import graphlib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAYERS = [
    "kernels",
    "core",
    "files",
    "priors",
    "samples",
    "models",
    "families",
    "dependence",
    "summary",
    "mixture",
    "targets",
    "localizations",
    "methods",
    "plots.style",
    "plots.intervals",
    "plots.sensitivity",
    "statuses",
    "results",
    "analysis",
    "sensitivity",
    "lists",
    "alternatives",
    "shrinkage",
    "storage",
    "plots",
    "examples",
    "__init__",
    "cli",
]
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("jaxeb."): ast.parse(
        path.read_text()
    )
    for folder in ("jaxeb", "kernels")
    for path in (ROOT / folder).rglob("*.py")
    if path.relative_to(ROOT).parts[:2] != ("jaxeb", "kernels")
}


def imports(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            paths = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = ["jaxeb", *module.split(".")[: -node.level]] if node.level else []
            base += node.module.split(".") if node.module else []
            paths = [[*base, alias.name] for alias in node.names]
        else:
            continue
        for _, *path in (path for path in paths if path[0] == "jaxeb"):
            options = (path, [*path, "__init__"], path[:-1], [*path[:-1], "__init__"])
            yield next(name for name in map(".".join, options) if name in TREES)


def layer(module):
    return LAYERS.index(module if module in LAYERS else module.split(".")[0])


def test_no_module_is_in_a_cycle():
    order = graphlib.TopologicalSorter({module: set(imports(module)) for module in TREES})
    order = list(order.static_order())
    assert (
        order.index("kernels.conic.form") < order.index("methods.amari") < order.index("analysis")
    )


def test_each_layer_imports_only_from_those_below():
    assert not [(a, b) for a in TREES for b in imports(a) if layer(b) > layer(a)]


def test_each_class_name_has_one_meaning():
    homes = collections.defaultdict(list)
    for module, tree in TREES.items():
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(module)
    assert not {name: modules for name, modules in homes.items() if len(modules) > 1}
