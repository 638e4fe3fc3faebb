"""The `duti` command. Only this package prints."""
