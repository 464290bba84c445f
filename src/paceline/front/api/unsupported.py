"""llama-server's routes for what this server does not do."""

from fastapi import APIRouter

from paceline.core.errors import NotSupportedError

router = APIRouter()

_PATHS = {
    "transcription is": "/audio/transcriptions /v1/audio/transcriptions",
    "speech is": "/audio/speech /v1/audio/speech /tts",
    "decision models are": "/v1/systemone",
    "steering an answer in flight is": "/v1/chat/completions/control",
    "changing properties is": "/props",
}


def _refuse(subject: str, paths: str) -> None:
    async def refuse() -> None:
        raise NotSupportedError(f"{subject} not supported")

    for path in paths.split():
        router.post(path)(refuse)


for subject, paths in _PATHS.items():
    _refuse(subject, paths)
