"""The entry point of `segbundle` and of `python -m shared_networks`."""

from .cli.commands import main

if __name__ == "__main__":
    main()
