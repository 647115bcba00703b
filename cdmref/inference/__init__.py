"""Standard errors, item tests, model selection and the dissimilarity index."""
