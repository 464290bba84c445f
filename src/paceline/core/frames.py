"""Messages between the front and its worker: a length, then a pickle.

Both ends are this program, on a socket pair that nothing else can reach.
"""

import pickle
import struct

LENGTH = struct.Struct("<Q")


def frame(message: object) -> bytes:
    body = pickle.dumps(message)
    return LENGTH.pack(len(body)) + body
