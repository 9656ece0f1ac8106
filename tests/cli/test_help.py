import subprocess
from pathlib import Path

import pytest

from tests.squad import SQUADBUS, Member, unique


def completions(member, line):
    """What bash offers for Tab at the end of this line."""
    script = f"""eval "$(squadbus completion bash)"
        COMP_WORDS=({line}'') COMP_CWORD={line.count(" ")}
        _squadbus_completion squadbus
        printf '%s\\n' "${{COMPREPLY[@]}}" """
    env = member.env | {"PATH": f"{Path(SQUADBUS).parent}:{member.env['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout.split()


async def test_bash_completes_commands_names_and_ids(squad):
    batch = unique("tabbed")
    async with squad.alice.connect(unique("tabbed")) as agent:
        offered = await agent.offer("Complete me", batch=batch)
        assert completions(squad.alice, "squadbus hando") == ["handoff"]
        assert agent.name in completions(squad.alice, "squadbus send alice/tabb")
        assert offered.id in completions(squad.alice, "squadbus handoff show ")
        assert batch in completions(squad.alice, "squadbus handoff claim --batch tabb")


def test_completion_without_a_squad_offers_no_names_and_prints_no_error(tmp_path):
    assert completions(Member("nobody", tmp_path), "squadbus send ") == []


@pytest.mark.parametrize("words", [(), ("handoff", "offer")])
def test_help_says_what_the_option_does(squad, words):
    assert squad.alice.run("help", *words).stdout == squad.alice.run(*words, "--help").stdout


def test_help_for_no_such_command_is_a_usage_error(squad):
    assert squad.alice.run("help", "handoff", "dance").returncode == 2
