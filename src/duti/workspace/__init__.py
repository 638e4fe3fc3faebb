"""The output directory of `duti check`, and the commands that read and write it."""
