"""The correction path of Zhang, Zhu and Wright (AAAI 2018), a bilevel optimization over label changes.

The lower level fits a regularized learner to the changed labels. The upper level chooses the change `delta`
that minimizes the objective `O`, for a decreasing sequence of sparsity weights `gamma`.
"""
