"""Where tables come from: one module for each `Source`, which `registry` lists."""
