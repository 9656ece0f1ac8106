"""The server-side hook that keeps everyone but the gate off a plain remote's protected branches."""

import pwd
import shlex
from collections.abc import Sequence
from pathlib import Path

from squadbus.base.errors import Refused
from squadbus.changes.processes import git, text

MARK = "# Written by `squadbus change protect`."
HOOK = """#!/bin/sh
{mark}
refuse() {{ echo "squadbus: $1" >&2; exit 1; }}
while read -r old new ref; do
    case "$ref" in {refs}) ;; *) continue ;; esac
    [ "$(id -u)" = {uid} ] || refuse "only the merge gate may update $ref. Push a branch and ask for a review."
    case "$old" in *[!0]*) ;; *) continue ;; esac
    git merge-base --is-ancestor "$old" "$new" 2>/dev/null || refuse "$ref only moves forward."
done
"""


def protect(repository: Path, merger: str, branches: Sequence[str]) -> Path:
    """Let only the operating-system account `merger` (a name or user id) move `branches`. Returns the hook."""
    if text(git(repository, "rev-parse", "--is-bare-repository", check=False).stdout) != "true":
        raise Refused("not_bare", f"{repository} is not a bare repository. Run this on the git server.")
    try:
        uid = int(merger) if merger.isdecimal() else pwd.getpwnam(merger).pw_uid
    except KeyError:
        raise Refused("unknown_account", f"This machine has no account called {merger!r}.") from None
    hook = repository / text(git(repository, "rev-parse", "--git-path", "hooks/pre-receive").stdout)
    if hook.exists() and MARK.encode() not in hook.read_bytes():
        raise Refused("hook_exists", f"{hook} is somebody else's hook and was left alone. Move it away first.")
    refs = "|".join(shlex.quote(f"refs/heads/{branch}") for branch in branches)
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(HOOK.format(mark=MARK, refs=refs, uid=uid), encoding="utf-8")
    hook.chmod(0o755)
    return hook
