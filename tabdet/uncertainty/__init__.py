"""Spread, quantiles and calibration around any regressor."""
