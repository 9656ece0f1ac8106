"""Where this installation's hook program is. The MCP server checks that as it starts, so this imports little."""

from pathlib import Path

from squadbus.adapters import hook


def hook_program() -> str:
    """In a checkout the package only links to the real folder, whose path does not depend on the layout."""
    path = Path(hook.__file__)
    return str(path.resolve() if path.parent.is_symlink() else path)


def has_moved(connections_file: str) -> bool:
    """Whether the wiring names a hook program that is not this one, as after an upgrade to another Python."""
    wiring = Path(connections_file).read_text(encoding="utf-8-sig")
    return "hook.py" in wiring and hook_program() not in wiring
