"""The Gibbs sampler's moves. ``sweep.py`` puts them in order; ``model/bayes.py`` has the model."""
