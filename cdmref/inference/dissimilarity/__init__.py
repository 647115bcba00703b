"""How closely an item model can imitate given success probabilities."""
