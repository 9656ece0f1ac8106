"""`python -m squadbus.adapters.daemon HOME`, started by the first hook that needs it, with the lock held."""

import logging
import sys

import uvloop

from squadbus.adapters.daemon.server import serve
from squadbus.identity.home import Home

if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(serve(Home(sys.argv[1])))
