"""Does a server that is killed and frozen again and again still give every answer?"""
