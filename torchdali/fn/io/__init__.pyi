# Written by tools/write_stubs.py.
from . import file as file
