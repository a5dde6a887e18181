"""The command line as a script, for `flink run -py` and for application clusters."""

from farpoint.cli import main

if __name__ == "__main__":
    main()
