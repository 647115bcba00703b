"""Branch and bound for the least sum of |target - inverse link(design @ effects)|.

The sum is separable in the predictors, so a node is an interval for each of them, and its
relaxation puts a convex broken line under each term. A *row* is a pattern's predictor or,
after those, the rise from one more attribute, which costs nothing but has an interval too. The
effects are the first pattern's predictor and the first rises; an additive item has no others.
"""
