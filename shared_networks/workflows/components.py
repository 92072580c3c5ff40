"""Check nested config ids against the signatures of the components that receive them."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from monai.bundle import ComponentLocator, ConfigParser

from ..errors import InputError, format_suggestion
from .validation import is_referenced

ComponentLookup = Callable[[str], Any]  # resolves the NAME in `$@code.NAME`

WIRING_PREFIX = "$@code."
COMPONENT_KEYS = ("_disabled_", "_requires_", "_desc_", "_mode_")


def _find_component(target: str, lookup: ComponentLookup) -> Any:
    """Return the class or function that a `_target_` names, or None if it is neither ours nor MONAI's."""
    if target.startswith(WIRING_PREFIX):
        return lookup(target.removeprefix(WIRING_PREFIX))
    module_names = ComponentLocator().get_component_module_name(target)
    if not module_names:
        return None
    module_name = module_names if isinstance(module_names, str) else module_names[0]
    return getattr(sys.modules[module_name], target)


def _list_parameter_names(component: Any) -> list[str] | None:
    """Return a component's parameters, following `**kwargs` to its base classes; None if it accepts any name."""
    if component is None:
        return None
    if inspect.isclass(component):
        functions = [vars(base)["__init__"] for base in component.__mro__ if "__init__" in vars(base)]
    else:
        functions = [component]
    names = list(COMPONENT_KEYS)
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        names += [parameter.name for parameter in parameters]
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
            return names
    return None


def check_nested_id(config_id: str, bundle_parser: ConfigParser, config: Any, lookup: ComponentLookup) -> None:
    """Raise `InputError` for an added key that no component accepts and that nothing in `config` refers to."""
    parent_id, _, key = config_id.rpartition("::")
    parent = bundle_parser[parent_id]
    if config_id.startswith("recipes::"):  # validated by `parse_recipe`
        return
    if not isinstance(parent, dict) or key in parent or is_referenced(config_id, config):
        return
    valid_names: list[str] | None = list(parent)
    if "_target_" in parent:
        valid_names = _list_parameter_names(_find_component(parent["_target_"], lookup))
    if valid_names is not None and key not in valid_names:
        raise InputError(f"There is no option '{config_id}'.{format_suggestion(key, valid_names)}")
