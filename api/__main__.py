"""Entry point of `python -m farpoint`."""

from farpoint.cli import main

main()
