"""The round, and the jobs and slots that it works on."""
