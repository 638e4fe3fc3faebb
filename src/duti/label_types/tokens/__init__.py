"""Token tags: one tag for each token of a sentence, such as named entities or parts of speech.

A row is a sentence, and its label is the text `Ada/B-PER lives here`, which `codec` reads and writes. So
verdicts, rulings and audits treat it as one class label. Only `model/` and `patterns` work on single tokens.
"""
