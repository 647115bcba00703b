"""Ma, Iaconangelo and de la Torre (2016): model similarity, selection and classification."""
