"""Association tests of variants or polygenic scores, by linear and logistic regression."""
