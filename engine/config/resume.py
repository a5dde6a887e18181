"""Which settings may change when saved state is resumed. The client and the workers share this."""

from collections.abc import Mapping

from farpoint.engine.config.settings import Settings

_ALWAYS, _WITH_QUERIES, _WITH_QUERIES_AND_RADIUS = range(3)
# Any other setting is fixed for the lifetime of the state.
_MAY_CHANGE = {
    "radius": _ALWAYS,  # but not to or from None: a calibrated radius has other units
    "radius_factor": _ALWAYS,
    "k": _ALWAYS,
    "lag": _ALWAYS,
    "warmup": _ALWAYS,
    "lateness": _ALWAYS,
    "incident_gap": _ALWAYS,
    "slide": _WITH_QUERIES,
    "expiry": _WITH_QUERIES,
    "window": _WITH_QUERIES_AND_RADIUS,  # without a radius, keys calibrate on the shared window
}
# These change other settings' defaults, so they are reported first.
_ROOT_CAUSES = ("radius", "timed", "queries")


def get_mutable_names(settings: Settings, *, has_queries: bool) -> list[str]:
    """Return the names of the settings that may change on resume."""
    level = _ALWAYS
    if has_queries:
        level = _WITH_QUERIES if settings.radius is None else _WITH_QUERIES_AND_RADIUS
    return [name for name, required_level in _MAY_CHANGE.items() if required_level <= level]


def find_incompatible_name(
    saved: Mapping[str, object], requested: Mapping[str, object], settings: Settings
) -> str | None:
    """Return the first name whose value must not change, but does. An absent value is None.

    `settings` are the requested ones. The value of `queries` is true with named queries.
    """
    mutable_names = get_mutable_names(settings, has_queries=bool(requested.get("queries")))
    if (saved.get("radius") is None) != (requested.get("radius") is None):
        return "radius"
    for name in dict.fromkeys([*_ROOT_CAUSES, *requested, *saved]):
        if name not in mutable_names and saved.get(name) != requested.get(name):
            return name
    return None


def format_incompatibility(
    name: str, saved: Mapping[str, object], requested: Mapping[str, object], alternative: str
) -> str:
    saved_setting = f"{name}={saved.get(name)!r}"
    return (
        f"{name}={requested.get(name)!r} is incompatible with the saved state ({saved_setting}). "
        f"Restore {saved_setting}, or {alternative}."
    )
