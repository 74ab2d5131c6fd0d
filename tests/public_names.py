"""List the public functions, classes and methods of the checkout on PYTHONPATH, with their parameters.

`python tests/public_names.py > tests/released_names.txt`, run on a release, writes the list that later ones must keep.
"""

import importlib
import inspect
import pkgutil

_PREFIXES = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


def parameters(function):
    """As in a `def` line, where `name=` has a default and `:name` is keyword-only. Empty if it cannot be called."""
    try:
        found = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        (":" if each.kind is each.KEYWORD_ONLY else _PREFIXES.get(each.kind, ""))
        + each.name
        + ("" if each.default is each.empty else "=")
        for each in found
    ]


def _modules():
    for package in map(importlib.import_module, ("mndiag", "mndiag_workloads")):
        yield package
        for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if found.name != "mndiag.__main__":
                yield importlib.import_module(found.name)


def _public(namespace):
    return [(name, value) for name, value in vars(namespace).items() if not name.startswith("_")]


def _lines(module):
    for name, value in _public(module):
        if callable(value) and getattr(value, "__module__", None) == module.__name__:
            yield " ".join([f"{module.__name__}:{name}", *parameters(value)])
            for member, _ in _public(value) if inspect.isclass(value) else ():
                yield " ".join([f"{module.__name__}:{name}.{member}", *parameters(getattr(value, member))])


if __name__ == "__main__":
    print("\n".join(line for module in _modules() for line in _lines(module)))
