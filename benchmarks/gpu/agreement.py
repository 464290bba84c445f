"""Whether Paceline picks llama-server's tokens, and has its drafts accepted as often."""

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.bench.workload import Script, Workload
from benchmarks.gpu.journal import Journal
from benchmarks.markdown import markdown
from paceline.tools.sweep.server import start_server

_MTP = "--spec-type draft-mtp --spec-draft-n-max 3"
_REFERENCE, _THEIR_DRAFTS, _OUR_DRAFTS = (
    "llama-server",
    f"llama-server {_MTP}",
    f"Paceline {_MTP} --spec-draft-fixed",
)
SETTINGS = (_REFERENCE, _THEIR_DRAFTS, "Paceline --spec-type none", _OUR_DRAFTS, "Paceline")
_KEPT, _N_RIVALS = ("tokens", "timings", "completion_probabilities"), 5
_NEAR_TIE = 0.5  # Other kernels or another width can reverse a gap in log-probability of this size.
_LEAST_ACCEPTANCE = 0.8  # It is a share of llama-server's, and allows for texts that have parted.


@dataclass(frozen=True)
class Run:
    answers: Sequence[Any]
    devices: Sequence[str] = ()  # They hold part of the model. Only Paceline reports them.

    @property
    def acceptance(self) -> float:
        n_accepted, n_drafted = (
            sum(answer["timings"].get(name, 0) for answer in self.answers)
            for name in ("draft_n_accepted", "draft_n")
        )
        return float(n_accepted / max(n_drafted, 1))

    def gaps(self, reference: "Run") -> Iterator[float]:
        """Where an answer parts from the reference's, yields how much less likely the reference found it."""
        for ours, theirs in zip(self.answers, reference.answers, strict=True):
            for token, pick in zip(ours["tokens"], theirs["completion_probabilities"], strict=False):
                if token != pick["id"]:
                    rivals = {rival["id"]: rival["logprob"] for rival in pick["top_logprobs"]}
                    yield pick["logprob"] - rivals.get(token, -math.inf)
                    break


def run_all(
    programs: Mapping[str, Sequence[str]],
    model: Path,
    flags: Sequence[str],
    workload: Workload,
    journal: Journal,
) -> dict[str, Run]:
    """Runs one server at a time, since a GPU may hold only one."""

    def run(setting: str) -> tuple[list[Any], list[str]]:
        name, *own_flags = shlex.split(setting)
        fields = {
            "n_predict": workload.n_tokens,
            "temperature": 0,
            "return_tokens": True,
            "cache_prompt": False,
        }
        fields |= {"n_probs": _N_RIVALS} if setting == _REFERENCE else {}
        command = [*programs[name], "-m", str(model), *flags, "-np", "1", "-c", "4096", *own_flags]
        with start_server(setting, command) as server:
            prompts = Script.of(workload, model, server).prompts
            answers = [
                server.ask("/completion", fields | {"prompt": prompts[n]}) for n in range(prompts.count)
            ]
            devices = list(server.ask("/props").get("paceline", {}).get("memory", ()))
        return [{name: answer[name] for name in _KEPT if name in answer} for answer in answers], devices

    return {one: Run(*journal.once(f"Tokens: {one}", partial(run, one))) for one in SETTINGS}


def problems(runs: dict[str, Run], *, wants_gpu: bool) -> Iterator[str]:
    for name, run in runs.items():
        if name.startswith("Paceline") and max(run.gaps(runs[_REFERENCE]), default=0) > _NEAR_TIE:
            yield f"{name} parts from llama-server at a token that is no near-tie."
    ours, theirs = runs[_OUR_DRAFTS].acceptance, runs[_THEIR_DRAFTS].acceptance
    if not ours or ours < _LEAST_ACCEPTANCE * theirs:
        yield f"Paceline has {ours:.1%} of its drafts accepted, and llama-server {theirs:.1%}."
    if wants_gpu and set(runs[_OUR_DRAFTS].devices) <= {"CPU"}:
        yield "No part of the model was on a GPU."


def table(runs: dict[str, Run]) -> Iterator[str]:
    lines = []
    for name, run in runs.items():
        gaps, n_answers = list(run.gaps(runs[_REFERENCE])), len(run.answers)
        same, acceptance = (
            f"{n_answers - len(gaps)} of {n_answers}",
            f"{run.acceptance:.1%}" if run.acceptance else "",
        )
        lines.append([name, same, f"{max(gaps):.2f}" if gaps else "", acceptance, ", ".join(run.devices)])
    return markdown(
        ["Setting", "Same tokens as llama-server", "Widest gap where they part", "Acceptance", "Devices"],
        lines,
    )
