"""A router's models, from the hub's cache, `--models-dir` and `--models-preset`, each with its settings."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from paceline.cli.discovery import cached_models, media_kinds, models_in, quant_of
from paceline.cli.layers import Given, in_force, settings_from, warnings_for
from paceline.cli.option import Option
from paceline.cli.parser import read_key
from paceline.cli.presets import FOR_ALL, HIDE_CACHED, LOAD_AT_START, Section, read_presets, spelled
from paceline.core.errors import UsageError
from paceline.core.settings import Settings
from paceline.front.supervisor.listing import Listing, Source
from paceline.models.names import canonical_name

log = logging.getLogger(__name__)

# These settings belong to the whole server, so a preset cannot change them and /models does not show them.
_SERVERS_OWN = {
    "http.host", "http.port", "http.api_prefix", "http.api_keys", "http.ssl_key", "http.ssl_certificate",
    "http.page", "http.cors_origins", "http.cors_methods", "http.cors_headers", "http.cors_credentials",
    "router.folder", "router.preset", "router.max_models", "router.autoload", "router.drain_seconds",
}  # fmt: skip


def list_models(environment: Sequence[Given], command: Sequence[Given]) -> list[Listing]:
    """A model's options come from the environment, `[*]`, its section and the command line; the last wins."""
    server = settings_from(environment, command)
    sections = read_presets(server.router.preset) if server.router.preset else {}
    for name, section in sections.items():
        _drop_ignored(name, section)
    common = sections.pop(FOR_ALL, Section())
    cached = cached_models()
    found = _find(cached, server.router.folder)
    for name in [name for name in sections if name not in found and canonical_name(name) in found]:
        if canonical_name(name) not in sections:  # It sets up a cached file, whose tag is no quantisation.
            sections[canonical_name(name)] = sections.pop(name)
    for repo in {repo for repos in cached.values() for repo in repos}.intersection(sections):
        if not any(
            one.field in ("source.model", "source.hf_repo") for one in sections[repo].options.values()
        ):
            found[repo] = "preset", [read_key("hf-repo", repo)]
    environment, command = (
        [one for one in each if one.field != "aliases"] for each in (environment, command)
    )

    listings, hiding = [], []
    for name in sorted(found.keys() | sections.keys()):
        source, origin = found.get(name, ("preset", []))
        section = sections.get(name, Section())
        layers = [[*common.options.values()], origin, [*section.options.values()], command]
        listing = _listing(name, environment, layers, common.problems + section.problems)
        switches = common.switches | section.switches
        source = "preset" if name in sections else source
        spellings = (section.written, canonical_name(section.written)) if section.written else ()
        listings.append(
            replace(
                listing,
                source=source,
                loads_at_start=switches.get(LOAD_AT_START, False),
                spellings=(*spellings, *cached.get(name, ())),
            )
        )
        if name in sections and switches.get(HIDE_CACHED):
            hiding.append(listing.settings)
    _check(listings, server)
    hidden = _cached_names(hiding, [name for name, (source, _) in found.items() if source == "cache"])
    return [replace(each, is_hidden=each.source == "cache" and each.name in hidden) for each in listings]


def _find(cached: Iterable[str], folder: Path | None) -> dict[str, tuple[Source, list[Given]]]:
    """Returns, by each model's name, where it was found and the option that loads it."""
    found: dict[str, tuple[Source, list[Given]]] = {}
    for name in cached:
        found[name] = "cache", [read_key("hf-repo", name)]
    for name, path in (models_in(folder) if folder else {}).items():
        found[_printable(name)] = "models_dir", [read_key("model", str(path))]
    return found


def _drop_ignored(name: str, section: Section) -> None:
    for warning in warnings_for([*section.options.values()]):
        log.warning("[%s] %s", name, warning)
    for key in [key for key, one in section.options.items() if one.field in _SERVERS_OWN]:
        log.warning("[%s] Ignoring %s: it is the whole server's, so give it on the command line.", name, key)
        del section.options[key]


def _listing(
    name: str, environment: Sequence[Given], layers: Sequence[Sequence[Given]], problems: Sequence[str]
) -> Listing:
    problem = "; ".join(problems)
    try:
        settings = settings_from(environment, *layers)
    except UsageError as error:
        settings, problem = Settings(), str(error)
    if not (problem or settings.source.model or settings.source.hf_repo):
        problem = "its preset has neither 'model' nor 'hf', and no model that was found has its name"
    if problem:
        log.warning("%s cannot be loaded: %s", name, problem)
    aliases = tuple(
        alias for alias in (settings.source.alias, *settings.source.other_aliases) if alias and alias != name
    )
    shown = list(_flags(in_force(layers)))
    lines = (spelled(flag.lstrip("-"), "true" if text is None else text) + "\n" for flag, text in shown)
    return Listing(
        name,
        replace(
            settings,
            source=replace(settings.source, alias=name, other_aliases=aliases),
            log=replace(settings.log, label=name),
        ),
        problem=problem or None,
        media_kinds=media_kinds(settings),
        arguments=("paceline-server", *(word for pair in shown for word in pair if word is not None)),
        preset=f"[{name}]\n{''.join(lines)}\n",
    )


def _flags(options: Iterable[Given]) -> Iterator[tuple[str, str | None]]:
    """Yields the flag and any value of each option that anyone with an API key may see."""
    for option, _, text, value in options:
        if isinstance(option, Option) and option.field not in {*_SERVERS_OWN, "source.hf_token"}:
            is_off = not option.n_values and value != option.value
            flags = [flag for flag in option.flags if (flag in option.negatives) == is_off]
            yield from ((flag, _printable(text) if option.n_values else None) for flag in flags[-1:])


def _printable(text: str) -> str:
    """Replaces the bytes in a file's name that JSON cannot carry."""
    return text.encode(errors="replace").decode()


def _cached_names(presets: Iterable[Settings], cached: Sequence[str]) -> set[str]:
    """Returns the cached models that the presets load.

    A preset that names no quantisation means its repository's only cached file.
    """
    names = set()
    for settings in presets:
        repo, _, quant = canonical_name(settings.source.hf_repo or "").partition(":")
        wanted = quant_of(Path(settings.source.hf_file).name) if settings.source.hf_file else quant
        same = [name for name in cached if name.startswith(f"{repo}:")]
        names.update([f"{repo}:{wanted}"] if wanted else same if len(same) == 1 else [])
    return names


def _check(listings: Sequence[Listing], server: Settings) -> None:
    owners: dict[str, str] = {}
    for listing in listings:
        for name in listing.names:
            if owners.setdefault(name, listing.name) != listing.name:
                raise UsageError(f"'{name}' names both {owners[name]} and {listing.name}: change an alias")
    if 0 < server.router.max_models < (count := sum(listing.loads_at_start for listing in listings)):
        raise UsageError(
            f"{count} models have {LOAD_AT_START}, but --models-max is {server.router.max_models}"
        )
