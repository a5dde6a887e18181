"""Exact distance-based outlier detection for streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from farpoint.engine.config.top_n import Iorca
from farpoint.engine.errors import FarpointError

if TYPE_CHECKING:
    from farpoint.detector import Detector, Reporter
    from farpoint.engine.results import Top
    from farpoint.results import Rejected, Report, Window
    from farpoint.top_n import top_outliers

__all__ = [
    "Detector",
    "FarpointError",
    "Iorca",
    "Rejected",
    "Report",
    "Reporter",
    "Top",
    "Window",
    "top_outliers",
]

_MODULE_BY_NAME = {
    **dict.fromkeys(("Detector", "Reporter"), "farpoint.detector"),
    **dict.fromkeys(("Rejected", "Report", "Window"), "farpoint.results"),
    "Top": "farpoint.engine.results",
    "top_outliers": "farpoint.top_n",
}


def __getattr__(name: str) -> Any:
    """Import public names lazily, so that the CLI starts without the compiled engine."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'farpoint' has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)
