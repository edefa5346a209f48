"""scikit-learn estimators, cross-validation and model files. No numerics live here."""
