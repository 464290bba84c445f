"""The prompt cache's tier on disk, through which a conversation outlives its worker."""
