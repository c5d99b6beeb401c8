"""From names to parts, through pluggy."""

import functools
import warnings
from collections.abc import Callable, Mapping
from importlib import import_module, metadata
from typing import Any, NamedTuple, cast

import pluggy

from nbmlp import hookspecs
from nbmlp.network.bound import Bound
from nbmlp.network.parts import Activation, Loss, Optimizer, Part, Regularizer
from nbmlp.network.settings import suggest

HOOKS: dict[type[Part], str] = {
    Activation: "nbmlp_activations",
    Loss: "nbmlp_losses",
    Regularizer: "nbmlp_regularizers",
    Optimizer: "nbmlp_optimizers",
}
_BUILT_IN = [f"nbmlp.builtins.{hook.removeprefix('nbmlp_')}" for hook in HOOKS.values()]


class PluginWarning(UserWarning):
    """An installed plugin could not be loaded. The others still work."""


class Entry(NamedTuple):
    """A registered part."""

    kind: type[Part]
    name: str
    package: str
    part: Part


class Failure(NamedTuple):
    """A plugin that could not be loaded."""

    package: str
    module: str
    error: str

    def __str__(self) -> str:
        return (
            f"The plugin {self.module} of the package {self.package} failed to load: {self.error}"
        )


class Catalogue(NamedTuple):
    """What the installed plugins provide."""

    entries: list[Entry]
    failures: list[Failure]


@functools.cache
def catalogue() -> Catalogue:
    """Load every plugin, once. A broken one gives a `PluginWarning`."""
    found = Catalogue([], [])
    sources: dict[tuple[str, str], Callable[[], Any]] = {
        ("nbmlp", module): functools.partial(import_module, module) for module in _BUILT_IN
    }
    for point in metadata.entry_points(group="nbmlp"):
        sources[point.dist.name if point.dist else point.name, point.value] = point.load
    for (package, module), load in sources.items():
        try:
            found.entries.extend(_entries(package, load()))
        except (Exception, SystemExit) as error:
            found.failures.append(Failure(package, module, f"{type(error).__name__}: {error}"))
    for failure in found.failures:
        warnings.warn(str(failure), PluginWarning, stacklevel=2)
    return found


def _entries(package: str, plugin: object) -> list[Entry]:
    # A manager for each plugin: in a shared one, a failure or a repeated name would hide others.
    manager = pluggy.PluginManager("nbmlp")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    manager.check_pending()
    if not manager.get_hookcallers(plugin):
        raise TypeError("it implements no hook; decorate each with @nbmlp.hookimpl")
    entries = []
    for kind, hook in HOOKS.items():
        for parts in getattr(manager.hook, hook)():
            if not isinstance(parts, Mapping) or not all(isinstance(name, str) for name in parts):
                raise TypeError(f"{hook} must return a dict from names to parts, not {parts!r}")
            entries += [
                Entry(kind, name, package, as_part(kind, part)) for name, part in parts.items()
            ]
    return entries


def as_part[P: Part](kind: type[P], given: Any) -> P:
    """Wrap a name or a plain function in the class of its kind."""
    if isinstance(given, kind):
        return given
    if isinstance(given, str) or (callable(given) and not isinstance(given, type)):
        return kind(given)
    raise ValueError(
        f"Expected a name, a function or an instance of {kind.__name__} as the {kind.kind}, "
        f"but got {given!r}." + " Call the class to make an instance." * isinstance(given, type)
    )


def look_up[P: Part](kind: type[P], name: str) -> P:
    """Find the one registered part of that kind and name."""
    entries, failures = catalogue()
    claims = [entry for entry in entries if entry[:2] == (kind, name)]
    if not claims:
        advice = [suggest(name, {e.name for e in entries if e.kind is kind}), *map(str, failures)]
        raise ValueError(f"Unknown {kind.kind} {name!r}. {' '.join(advice)}")
    if len(claims) > 1:
        packages = " and ".join(entry.package for entry in claims)
        raise ValueError(
            f"The {kind.kind} {name!r} is claimed by the packages {packages}. "
            "Uninstall one, or pass the function itself in place of its name."
        )
    return cast(P, claims[0].part)


def is_available(kind: type[Part], given: Any) -> bool:
    """Tell whether a part is a function, or a name that some plugin provides."""
    name = as_part(kind, given).function
    return not isinstance(name, str) or any(e[:2] == (kind, name) for e in catalogue().entries)


def resolve[P: Part](kind: type[P], given: Any) -> P:
    """Turn a name, a function or a part into a part that holds functions and no name."""
    part, seen = as_part(kind, given), set()
    while isinstance(name := part.function, str):  # a plugin may register a variant of another name
        if name in seen:
            raise ValueError(f"The {kind.kind} {name!r} is registered as a variant of itself.")
        seen.add(name)
        changes = {key: value for key, value in part.get_params().items() if key != "function"}
        part = look_up(kind, name).replace(**changes)
    if part.function is not None and not callable(part.function):
        raise ValueError(f"The {kind.kind}'s function must be a name or a callable: {part!r}.")
    return part


def name_of(given: Any) -> str:
    """Return what to call a part in messages and in nested parameters."""
    if isinstance(given, Part):
        return type(given).__name__ if given.function is None else name_of(given.function)
    return given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)


def bind[P: Part](kind: type[P], given: Any) -> Bound[P]:
    """Resolve a part, and check its settings."""
    return Bound(name_of(given), resolve(kind, given))


def regularizer_from(key: Any, value: Any) -> Regularizer:
    """Read one item of `regularizers`: its value is the main setting, a dict, or an object."""
    if isinstance(value, Regularizer):
        return value
    part = as_part(Regularizer, key)
    return part.replace(**(value if isinstance(value, Mapping) else {main_setting(part): value}))


def main_setting(part: Regularizer) -> str:
    """Name the setting that a bare value in `regularizers` stands for."""
    resolved = resolve(Regularizer, part)
    for setting in resolved.defaults() | resolved.attributes():
        return setting
    raise ValueError(f"The regularizer {name_of(part)!r} has no settings, so map it to {{}}.")
