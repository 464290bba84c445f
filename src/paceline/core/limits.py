"""The most that a client may bring. docs/recovery.md lists them."""

BODY_BYTES = 32 * 2**20
BODY_VALUES, BODY_OBJECTS, BODY_LISTS = 2**21, 2**17, 2**19
CHOICES = 128  # OpenAI's limit on `n`
ANSWERS = 256  # in one request: prompts times choices
STOP_STRINGS, STOP_CHARACTERS = 64, 256
GRAMMAR_CHARACTERS = 2**20  # including any schemas in the grammar
TRIGGERS = 64
TOP_LOGPROBS = 1024  # alternatives listed beside each token
BIASES = 2**18
QUEUE = 1024  # requests of one model, running or waiting
UNREAD = 2**20  # tokens of one answer that its client has yet to read, each with its top log-probabilities
