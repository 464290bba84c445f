"""The folder in which Paceline keeps what it can make again."""
