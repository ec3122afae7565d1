"""The strengths at which a diagnosis tests perturbations, and the curves that result."""
