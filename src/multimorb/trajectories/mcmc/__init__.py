"""Structure MCMC over Bayesian networks, as described in docs/methods/network-sampler.md.

Throughout this package, a *variable* is any disease or covariate, and a *node* is a variable that
may have parents. Nodes take the first `n_nodes` indices. A DAG is an (n_nodes, max_parents) array
of parent *slots*. *Cost* is a deterministic count of operations, in units of about a core-second.
"""
