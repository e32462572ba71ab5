"""`python -m rootshift`."""

from rootshift.cli import main

main()
