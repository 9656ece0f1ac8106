"""`python -m squadbus`."""

from squadbus.cli.main import main

main()
