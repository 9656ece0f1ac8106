"""With this folder on PYTHONPATH, every Python process of a run starts with one planted bug."""

import os

from tests.faults.plants import PLANTS

PLANTS[os.environ["SQUADBUS_PLANTED_BUG"]]()
