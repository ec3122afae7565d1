"""The entry point for `python -m app`, which is equivalent to the `rlvisitor` command."""

from rlvisitor.app.cli.main import main

if __name__ == "__main__":
    main()
