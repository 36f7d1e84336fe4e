"""Multivariable MR (MVMR), and the stepwise selection of confounders to adjust for."""
