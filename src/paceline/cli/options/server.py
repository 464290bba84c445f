"""The flags for the listener, the router and the prompt cache."""

from paceline.cli.option import Option
from paceline.cli.values import FILE, FOLDER, NEW_FILE, from_file, integer, listed, number, text


def _keys(lines: str) -> tuple[str, ...]:
    if not (keys := tuple(key for key in map(str.strip, lines.splitlines()) if key[:1] not in ("", "#"))):
        raise ValueError("a file with at least one key")  # with no keys, the server would be open to all
    return keys


_SECONDS = integer(1, automatic=("-1",))
_KEYS = listed(text("KEY"), adds=True)

# fmt: off
OPTIONS = {
    "Listener": [
        Option("--host $HOST", "http.host", text("HOST"), "The address to listen on."),
        Option("--port $PORT", "http.port", integer(0, 65535), "The port; 0 takes a free one."),
        Option("--api-prefix $API_PREFIX", "http.api_prefix", text("PATH", may_be_empty=True),
               "Serve every route under this path."),
        Option("--api-key LLAMA_API_KEY", "http.api_keys", _KEYS, "Keys, one of which a request must carry."),
        Option("--api-key-file $API_KEY_FILE", "http.api_keys", from_file(_keys, _KEYS.join),
               "More of them, one a line. A line that starts with # is a comment."),
        Option("--ssl-key-file $SSL_KEY_FILE", "http.ssl_key", FILE,
               "A private key in PEM form, to serve HTTPS."),
        Option("--ssl-cert-file $SSL_CERT_FILE", "http.ssl_certificate", FILE, "Its certificate."),
        Option("--cors-origins $CORS_ORIGINS", "http.cors_origins", text("ORIGIN,...", may_be_empty=True),
               "The sites that may call the server; localhost is this machine's pages and apps, * is any."),
        Option("--cors-methods $CORS_METHODS", "http.cors_methods", text("METHOD,..."),
               "The methods they may use."),
        Option("--cors-headers $CORS_HEADERS", "http.cors_headers", text("HEADER,..."),
               "The headers they may send."),
        Option("--cors-credentials $CORS_CREDENTIALS / --no-cors-credentials", "http.cors_credentials", True,
               "Let them send credentials.", "on"),
        Option("--ui --webui $UI / --no-ui --no-webui", "http.page", True, "Serve the page at /.", "on"),
        Option("--metrics $ENDPOINT_METRICS", "http.metrics", True, "Serve /metrics."),
        Option("--slots $ENDPOINT_SLOTS / --no-slots", "http.slots_route", True, "Serve /slots.", "on"),
        Option("--sse-ping-interval $SSE_PING_INTERVAL", "http.ping_seconds",
               integer(1, automatic=("-1", "0")),
               "Seconds of silence after which a stream gets a ping; -1 is never."),
    ],
    "Log": [
        Option("-lv --log-verbosity --verbosity $LOG_VERBOSITY", "log.verbosity", integer(0),
               "1 errors, 2 warnings, 3 requests, 4 libllama's messages, 5 its debug messages."),
        Option("-v --verbose --log-verbose", "log.verbosity", 10,
               "Log everything, and add `__verbose` to replies."),
        Option("--log-disable", "log.verbosity", 0, "Log nothing."),
        Option("--log-file $LOG_FILE", "log.file", NEW_FILE, "Append the log to this file too."),
    ],
    "Router and sleep": [
        Option("--models-dir $MODELS_DIR", "router.folder", FOLDER, "Serve the models in this folder."),
        Option("--models-preset $MODELS_PRESET", "router.preset", FILE,
               "Serve the models that this INI file describes."),
        Option("--models-max $MODELS_MAX", "router.max_models", integer(0),
               "The most models loaded at once; 0 is no limit."),
        Option("--models-autoload $MODELS_AUTOLOAD / --no-models-autoload", "router.autoload", True,
               "Load a model when a request names it.", "on"),
        Option("--sleep-idle-seconds", "router.sleep_seconds", _SECONDS,
               "Free the model after this long without a request; -1 is never.", "never"),
    ],
    "Hangs and stopping": [
        Option("--watchdog-seconds", "watchdog.seconds", number(0),
               "The shortest silence that counts as a hang; 0 leaves only the deadlines given below."),
        Option("--watchdog-load-ms", "watchdog.load_ms", integer(1),
               "A deadline for loading.", "none while it computes or reads"),
        Option("--watchdog-prefill-ms", "watchdog.prefill_ms", integer(1),
               "A deadline for one pass over a prompt.", "measured"),
        Option("--watchdog-draft-ms", "watchdog.draft_ms", integer(1),
               "A deadline for one round's drafting.", "measured"),
        Option("--watchdog-verify-ms", "watchdog.verify_ms", integer(1),
               "A deadline for one pass that verifies or decodes.", "measured"),
        Option("--drain-seconds", "router.drain_seconds", number(0),
               "How long SIGTERM waits for answers to end."),
    ],
    "Prompt cache": [
        Option("--cache-prompt $CACHE_PROMPT / --no-cache-prompt", "prompt_cache.is_enabled", True,
               "Reuse the start of a prompt that was seen before.", "on"),
        Option("--cache-reuse $CACHE_REUSE", "prompt_cache.shortest_move", integer(0),
               "Also reuse runs of this many tokens or more that follow a deletion. It ends exact mode."),
        Option("-cram --cache-ram $CACHE_RAM", "prompt_cache.ram_mib", integer(-1),
               "MiB for conversations that have lost their slot; -1 is no limit."),
        Option("--cache-disk $CACHE_DISK", "prompt_cache.disk_mib", integer(-1),
               "MiB for the conversations that are kept on disk; 0 keeps none there, and -1 is no limit."),
        Option("--cache-disk-days $CACHE_DISK_DAYS", "prompt_cache.disk_days", number(0),
               "How long one stays there after its last use."),
        Option("--cache-idle-slots $CACHE_IDLE_SLOTS / --no-cache-idle-slots",
               "prompt_cache.vacates_idle_slots", True,
               "When a request starts, move idle conversations from a shared cache to main memory.",
               "where they would slow it down"),
        Option("--read-ahead $READ_AHEAD / --no-read-ahead", "prompt_cache.reads_ahead", True,
               "While idle, read a chat's history as its next request will have it.", "on"),
        Option("-ctxcp --ctx-checkpoints --swa-checkpoints $CTX_CHECKPOINTS", "prompt_cache.max_checkpoints",
               integer(0), "The most checkpoints for a slot of a recurrent or sliding-window model."),
        Option("-cms --checkpoint-min-step $CHECKPOINT_MIN_SPACING_NT", "prompt_cache.checkpoint_min_step",
               integer(0), "Tokens between checkpoints where no fork is expected."),
        Option("-sps --slot-prompt-similarity", "prompt_cache.slot_similarity", number(0, 1),
               "The share of a prompt that a slot must hold to be chosen for it."),
        Option("--slot-save-path $SLOT_SAVE_PATH", "prompt_cache.slot_folder", FOLDER,
               "The folder that slots are saved to and restored from."),
    ],
}
# fmt: on
