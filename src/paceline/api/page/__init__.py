"""The page at `/`, which serves the files beside this one unchanged."""

from importlib.resources import files

from fastapi import APIRouter, Response

router = APIRouter()

FILES = {
    "/": ("index.html", "text/html"),
    "/index.html": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/charts.js": ("charts.js", "text/javascript"),
    "/server.js": ("server.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def _add_route(path: str, name: str, media_type: str) -> None:
    @router.api_route(path, methods=["GET", "HEAD"])
    async def send_file() -> Response:
        return Response(files(__name__).joinpath(name).read_bytes(), 200, _HEADERS, media_type)


for path, (name, media_type) in FILES.items():
    _add_route(path, name, media_type)
