"""One module for each MR estimator, which defines its registry entry as `ESTIMATOR`.

Modules are discovered by name; see `multimorb.mr.estimators.registry`. A name that starts with an
underscore marks a helper module.
"""
