"""`python -m rootshift`."""

from rootshift.cli import program

program()
