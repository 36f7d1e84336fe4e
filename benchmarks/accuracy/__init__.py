"""Studies of accuracy and calibration, with fixed seeds."""
