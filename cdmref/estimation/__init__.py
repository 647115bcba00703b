"""The five estimators, their starts and their result."""
