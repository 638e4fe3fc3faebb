"""The exit statuses of the commands."""

EXIT_ERROR_RATE_EXCEEDED = 1
EXIT_INVALID_INPUT = 2
EXIT_INTERNAL_ERROR = 3  # Python exits with 1 on a crash, which would be mistaken for --fail-above
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
