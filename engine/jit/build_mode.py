"""Selects the normal or the checked build. This module does not import numba."""

import os

IS_CHECKED = os.environ.get("FARPOINT_CHECKED") == "1"  # see bounds_checks.py
