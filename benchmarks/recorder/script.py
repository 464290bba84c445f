"""What the user asks, and what the scripted model does about it. It is the same for every agent."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Read(NamedTuple):
    path: Path


class Run(NamedTuple):
    command: str


class Delegate(NamedTuple):
    prompts: Sequence[str]


Step = Read | Run | Delegate


class Task(NamedTuple):
    """A prompt, and the calls that come before its answer."""

    prompt: str
    steps: Sequence[Step]
    fills_context: bool = False  # Its answer reports a full context, so that the agent compacts.


class Script(NamedTuple):
    sessions: Sequence[Sequence[Task]]
    delegated: Sequence[Task]


def script_for(files: Sequence[Path]) -> Script:
    """Two sessions in one repository, which has at least 25 `files`."""
    reads = list(map(Read, files))
    delegated = [
        Task(f"Report which errors {reads[at].path.name} can raise.", reads[at : at + 2])
        for at in (14, 16, 18)
    ]
    note, commit = Run("echo 'Errors name their cause.' > NOTES.md"), Run("git commit -m 'Add notes'")
    first = [
        Task("Find out how this package handles errors, and write a note.", [*reads[:14], note]),
        Task("Ok, commit it", [Run("git add NOTES.md"), commit]),
        Task("Have sub-agents check the rest.", [Delegate([task.prompt for task in delegated])], True),
        Task("Is anything left to check?", reads[20:22]),
    ]
    second = [Task("Which module would you split first?", reads[22:25]), Task("Why that one?", reads[:1])]
    return Script([first, second], delegated)


def reasoning_about(subject: str) -> str:
    return (
        f"The next thing to deal with is {subject}. I should see what it says before I decide anything, "
        "since the other modules may rely on it. Then I can compare it with what I have found so far."
    )


ANSWER = "Each module raises one kind of error, whose message names the cause. Nothing else needs a change."
SUMMARY = f"<summary>\nThe user asked how errors are handled, and the note is committed. {ANSWER}\n</summary>"
