"""The posterior of the true tags: out-of-fold taggers, a noise model, and a chain fitted to verified tags."""
