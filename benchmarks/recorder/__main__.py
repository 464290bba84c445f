"""Runs an installed agent against the scripted model, and keeps its requests."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import paceline
from benchmarks.arguments import run
from benchmarks.recorder.agents import AGENTS, Agent
from benchmarks.recorder.model import ScriptedModel, serving
from benchmarks.recorder.script import script_for
from paceline.core.errors import PacelineError
from paceline.tools.sweep.agent.sessions import Json

_FILE_BYTES = range(2000, 3500)
_PATIENCE_S = 300


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recorder", description=__doc__)
    parser.add_argument("agent", choices=AGENTS, help="its executable, which must be on PATH")
    parser.add_argument("output", type=argparse.FileType("x"), help="a new file of sessions")
    given = parser.parse_args(arguments)
    with given.output as output:
        output.writelines(json.dumps(line) + "\n" for line in record(AGENTS[given.agent]))


def record(agent: Agent) -> list[Json]:
    """The agent has a scratch home and repository, and none of the user's variables but PATH."""
    if not shutil.which(agent.name):
        raise PacelineError(f"{agent.name} is not on PATH")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        home, repository = Path(folder) / "home", Path(folder) / "repository"
        home.mkdir()
        (home / ".gitconfig").write_text("[user]\nname = user\nemail = user@example.com\n")
        variables = {"HOME": str(home), "PATH": os.environ["PATH"]}
        script = script_for(_fill(repository, variables))
        model = ScriptedModel(agent, script)
        with serving(model) as url:
            variables |= agent.set_up(home, url)
            for session in script.sessions:
                for index, task in enumerate(session):
                    _run(
                        [agent.name, *agent.arguments(task.prompt, continues=index > 0)],
                        repository,
                        variables,
                    )
                    model.let_user_think()
    for task in model.unasked:
        print(f"{agent.name} never asked: {task.prompt}", file=sys.stderr)
    return model.lines


def _fill(repository: Path, variables: Mapping[str, str]) -> list[Path]:
    """Makes a repository of Paceline's own shorter modules, and returns them."""
    repository.mkdir()
    for path in Path(paceline.__file__).parent.rglob("*.py"):
        if path.stat().st_size in _FILE_BYTES:
            shutil.copy(path, repository / f"{path.parent.name}_{path.name}")
    for command in ("init", "add .", "commit -m Start"):
        _run(["git", *command.split()], repository, variables)
    return sorted(repository.glob("*.py"))


def _run(command: Sequence[str], folder: Path, variables: Mapping[str, str]) -> None:
    try:
        subprocess.run(
            command,
            cwd=folder,
            env=variables,
            input=b"",
            capture_output=True,
            timeout=_PATIENCE_S,
            check=True,
        )
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        said = (error.stdout or b"") + (error.stderr or b"")
        raise PacelineError(f"{error}\n{said[-2000:].decode(errors='replace')}") from None


if __name__ == "__main__":
    run(main)
