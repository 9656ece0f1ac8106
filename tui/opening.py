"""Opening an item's diff, log, evidence and files."""

import platformdirs
from textual.app import App

from squadbus.base.errors import SquadbusError
from squadbus.base.text import one_line
from squadbus.tui.dialogs import Choice, Reader
from squadbus.tui.page import text_page
from squadbus.views import documents
from squadbus.views.items import Item
from squadbus.views.live import Live


async def open_documents(app: App[object], live: Live, item: Item | None) -> None:
    """Text is shown. Anything else is saved to the downloads folder."""
    found = await documents.look_up(live, item)
    if not found:
        app.notify("There are no files here.", severity="warning")
        return
    names = [f"{one.name}  {one.role}" for one in found]
    if (chosen := 0 if len(found) == 1 else await app.push_screen_wait(Choice("Files", names))) is None:
        return
    document = found[chosen]
    try:
        if (text := await documents.read_text(live.agent, document)) is not None:
            await app.push_screen(Reader(document.name, text_page(text, document.kind == "diff")))
        else:
            path = await documents.save(live.agent, document, platformdirs.user_downloads_path())
            app.notify(one_line(f"Saved as {path}"), markup=False, timeout=15)
    except (SquadbusError, OSError) as error:
        message = error.message if isinstance(error, SquadbusError) else str(error)
        app.notify(one_line(message), severity="error", markup=False, timeout=10)
