"""Review by file: `duti export --to csv`, `duti audit` and `duti import`."""
