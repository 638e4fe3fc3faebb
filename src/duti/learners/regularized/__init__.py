"""The regularized learner of the correction path: Newton fits, Hessian solves and model selection."""
