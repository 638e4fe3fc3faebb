"""The search for patterns, and the tests of the rules that users supply."""
