"""The most that a client may bring. docs/recovery.md lists them."""

BODY_BYTES, BODY_BYTES_WITH_MEDIA = 32 * 2**20, 512 * 2**20
BODY_VALUES, BODY_OBJECTS, BODY_LISTS = 2**21, 2**17, 2**19
CHOICES = 128  # OpenAI's limit on `n`
ANSWERS = 256  # in one request: prompts times choices
STOP_STRINGS, STOP_CHARACTERS = 64, 256
GRAMMAR_CHARACTERS = 2**20  # including any schemas in the grammar
TRIGGERS = 64
TOP_LOGPROBS = 1024  # alternatives listed beside each token
BIASES = 2**18
INPUTS = 2048  # to embed or to rank, as at OpenAI
EMBEDDED_TOKENS = 2**22  # in all of a request's inputs
EMBEDDED_VALUES = 2**26  # in a reply that has a vector for each token
MEDIA, MEDIA_BYTES = 4096, 384 * 2**20  # images and sounds in one request, which a body can just hold
MEDIUM_BYTES = 64 * 2**20
IMAGE_PIXELS, AUDIO_SECONDS, FETCH_SECONDS = 2**26, 600, 10
QUEUE = 1024  # requests of one model, running or waiting
UNREAD = 2**24  # tokens of one reply that its client has yet to read, each with its top log-probabilities
