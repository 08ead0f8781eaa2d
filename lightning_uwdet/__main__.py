"""Entry point of `python -m lightning_uwdet`."""

from lightning_uwdet.cli import main

if __name__ == "__main__":
    main()
