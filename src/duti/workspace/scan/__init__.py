"""The output directory of `duti check --all-columns`."""
