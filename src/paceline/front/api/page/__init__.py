"""The page at `/`, which serves the files beside this one unchanged."""

from pathlib import Path

from fastapi import APIRouter, Response

router = APIRouter()

_FOLDER = Path(__file__).parent
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
FILES = {"/": _FOLDER / "index.html"} | {
    f"/{file.relative_to(_FOLDER)}": file for file in _FOLDER.rglob("*") if file.suffix in _MEDIA_TYPES
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def _add_route(path: str, file: Path) -> None:
    @router.api_route(path, methods=["GET", "HEAD"])
    async def send_file() -> Response:
        return Response(file.read_bytes(), 200, _HEADERS, _MEDIA_TYPES[file.suffix])


for path, file in FILES.items():
    _add_route(path, file)
