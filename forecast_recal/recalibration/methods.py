"""The methods that `fit` knows by name."""

from dataclasses import asdict
from typing import Any

from forecast_recal.core.methods.anchored import Anchored
from forecast_recal.core.methods.ckme import CKME
from forecast_recal.core.methods.emos import EMOS
from forecast_recal.core.methods.protocol import Method
from forecast_recal.errors import InputError

METHODS: dict[str, type[Any]] = {method.name: method for method in (Anchored, CKME, EMOS)}


def resolve_method(method: Any) -> Method:
    """The settings object for a name, or the object itself."""
    found: Method = METHODS[method]() if isinstance(method, str) and method in METHODS else method
    if type(found) not in METHODS.values():
        raise InputError(
            f"method is {method!r}. It must be one of {', '.join(map(repr, METHODS))}, "
            "or a settings object such as CKME(ridge=1.0)."
        )
    return found


def method_settings(method: Any) -> dict[str, Any]:
    """A method's settings as plain values."""
    return {key: value.item() if hasattr(value, "item") else value for key, value in asdict(method).items()}
