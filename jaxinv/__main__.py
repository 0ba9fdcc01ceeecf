"""The entry point of `python -m jaxinv`."""

from jaxinv.cli import main

main()
