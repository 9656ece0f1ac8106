"""`python -m squadbus.views.notify HOME`."""

import asyncio
import logging
import sys

from squadbus.base.daemons import notifier
from squadbus.base.quick_start import import_nats_core
from squadbus.identity.home import Home

if notifier((home := Home(sys.argv[1])).path).take_over():
    import_nats_core()
    from squadbus.views.notify.service import Notifier

    logging.basicConfig(format="%(asctime)s %(message)s")
    asyncio.run(Notifier(home).run())
