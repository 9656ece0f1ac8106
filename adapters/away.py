"""Whether this device's person has said that they are away from its terminals."""

from pathlib import Path

from squadbus.base.files import private_folder
from squadbus.vendors.records import FOLDER


def is_away(home: Path) -> bool:
    return (home / FOLDER / "away").exists()


def set_away(home: Path, away: bool) -> None:
    marker = private_folder(home / FOLDER) / "away"
    if away:
        marker.touch()
    else:
        marker.unlink(missing_ok=True)
