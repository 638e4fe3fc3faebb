"""The label types: single labels, annotator votes and multi-label tags.

`base.LabelType` is the interface, `registry` selects the type for a call, and `capabilities` lists what each
type does not support. These modules import a model only when they fit one.
"""
